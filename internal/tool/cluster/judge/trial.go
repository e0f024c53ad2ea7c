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
	// Heard says of a trace that the broadcast arrived, at whichever interface.
	Heard bool `json:"-"`
}

// LossRate is the part of the packets that were repeats.
func (s Stream) LossRate() float64 { return float64(s.Resent) / float64(max(s.Packets, 1)) }

// NIC is one port or interface. It is known by its index in the list that New gets.
type NIC struct {
	Name       string
	Host, Rail int
	// Mbps is its rated speed, or zero. That of a Virtual NIC is made up.
	Mbps          int
	RDMA, Virtual bool
	// Direct says that it is cabled straight to another host, and reaches nothing but its Rail.
	Direct bool
}

// Pair is two NICs of different hosts, to be tried.
type Pair struct {
	A, B int
	// Trace asks only where a broadcast from each arrives.
	Trace bool
}

// Other returns the partner of one of the two.
func (p Pair) Other(nic int) int { return p.A + p.B - nic }

func (p Pair) ordered() Pair { return Pair{min(p.A, p.B), max(p.A, p.B), p.Trace} }

// Trial is what came of a pair.
type Trial struct {
	Pair
	// Failure is Untried, Corrupt, Dead or LargeFail if the trial did not finish.
	Failure Outcome
	// Streams has the one from A first.
	Streams [2]Stream
}

// From returns the stream that one of the pair sent.
func (t Trial) From(nic int) Stream {
	if nic == t.A {
		return t.Streams[0]
	}
	return t.Streams[1]
}

// To returns the stream that one of the pair received.
func (t Trial) To(nic int) Stream { return t.From(t.Other(nic)) }

// Check is the record of a check so far.
type Check struct {
	nics  []NIC
	rails [][]int // the NICs of each, in the order of their hosts

	trials    []Trial
	trialsOf  [][]int // by NIC, without traces
	withdrawn []bool
	quiet     []bool // by trial
	load      []int  // by rail, the pairs of the latest round
	latest    int    // that round's first trial

	pinRounds, traceRounds int
}

// New takes the NICs in the order of their hosts. A host has at most one on each rail.
func New(nics []NIC) *Check {
	c := &Check{nics: nics, trialsOf: make([][]int, len(nics)), withdrawn: make([]bool, len(nics))}
	for id, nic := range nics {
		for len(c.rails) <= nic.Rail {
			c.rails = append(c.rails, nil)
		}
		c.rails[nic.Rail] = append(c.rails[nic.Rail], id)
	}
	c.load = make([]int, len(c.rails))
	return c
}

// Record adds a trial of the latest round. Trials are known by the order in which they were added.
func (c *Check) Record(t Trial) {
	if !t.Trace {
		c.trialsOf[t.A] = append(c.trialsOf[t.A], len(c.trials))
		c.trialsOf[t.B] = append(c.trialsOf[t.B], len(c.trials))
	}
	rail := c.nics[t.A].Rail
	c.trials, c.quiet = append(c.trials, t), append(c.quiet, c.load[rail] <= c.quietPairs(rail))
}

// Withdraw keeps a NIC out of all later rounds. Its trials so far still count.
func (c *Check) Withdraw(nic int) { c.withdrawn[nic] = true }

func (c *Check) crosses(p Pair) bool { return c.nics[p.A].Rail != c.nics[p.B].Rail }

// hasThirdHost reports whether a NIC's own rail is enough to tell which end of a link is at fault.
func (c *Check) hasThirdHost(nic int) bool { return len(c.rails[c.nics[nic].Rail]) > 2 }
