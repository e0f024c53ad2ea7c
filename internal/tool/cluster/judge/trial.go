// Package judge plans the trials between a cluster's NICs, and says from their results which NICs are at fault.
// It has no clock and does no I/O.
package judge

// Outcome is what a trial showed, or what is held against a NIC.
type Outcome string

// The outcomes.
const (
	Good Outcome = "good"
	// Unsure is for data that arrived, but slowly, while a host was short of CPU.
	Unsure Outcome = "short-of-cpu"
	// Untried says nothing of the network: a process did not start, or a host was lost.
	Untried Outcome = "untried"

	Corrupt   Outcome = "wrong-data"
	Miscabled Outcome = "miscabled"
	Dead      Outcome = "unreachable"
	LargeFail Outcome = "large-messages"
	Lossy     Outcome = "loss"
	Slow      Outcome = "slow"
	// Detour is for bytes that another NIC carried.
	Detour Outcome = "detour"
)

// Faults lists the outcomes that are faults, worst first.
var Faults = []Outcome{Corrupt, Miscabled, Dead, LargeFail, Lossy, Slow, Detour}

// IsFault reports whether something is wrong with the network.
func (o Outcome) IsFault() bool { return o != "" && o != Good && o != Unsure && o != Untried }

// Stream is one direction of a trial.
type Stream struct {
	// Gbps is zero if the stream did not finish, or if other NICs carried it.
	Gbps float64 `json:"gbps,omitzero"`
	// Packets counts what was sent, and Resent what had to be sent again.
	Packets uint64 `json:"packets,omitzero"`
	Resent  uint64 `json:"resent,omitzero"`
	// ShortOfCPU says that a host, and not the link, may have set the pace.
	ShortOfCPU bool `json:"short_of_cpu,omitzero"`
	// LeftBy and ArrivedAt name the interfaces that carried the bytes, if those are not the trial's own.
	LeftBy    string `json:"left_by,omitzero"`
	ArrivedAt string `json:"arrived_at,omitzero"`
}
