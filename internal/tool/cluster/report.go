package cluster

import (
	"time"

	"weft/internal/tool/cluster/judge"
	"weft/internal/tool/finding"
)

// Report is the outcome of a check, as --json prints it. Its names and messages come from other hosts.
type Report struct {
	Release string    `json:"weft_version"`
	Started time.Time `json:"started"`
	Seconds float64   `json:"seconds"`
	// Rounds counts all rounds, of which the first ScreeningRounds were planned beforehand.
	Rounds          int `json:"rounds"`
	ScreeningRounds int `json:"screening_rounds"`

	// Findings has the worst first.
	Findings []Finding `json:"findings"`
	// BadHosts names the hosts that a job should leave out.
	BadHosts []string `json:"bad_hosts"`

	Rails []Rail `json:"rails"`
	Hosts []Host `json:"hosts"`
	Links []Link `json:"links"`
}

// Finding is one thing that is wrong, with the hosts at fault. A fault of the network between hosts has none.
type Finding struct {
	finding.Finding
	Hosts []string `json:"hosts"`
}

// Rail is the NICs that have the same place on their hosts.
type Rail struct {
	Name string `json:"name"` // what most hosts call their NIC
	NICs int    `json:"nics"`
	// TypicalGbps is the median of its NICs, each by its slower direction. It is zero if none carried data.
	TypicalGbps float64 `json:"typical_gbps"`
	// Direct says that there is no switch, and that each NIC was tried only with the other end of its cable.
	Direct bool `json:"direct,omitzero"`
}

// State says how far a host took part.
type State string

// The states of a host.
const (
	Finished State = "finished"
	Absent   State = "absent" // it never arrived
	Lost     State = "lost"   // it died or hung
)

// Host is one host of the cluster.
type Host struct {
	Name  string `json:"name"`
	State State  `json:"state"`
	// Worst is the severity of the worst finding that blames the host, if any does.
	Worst finding.Severity `json:"worst,omitzero"`
	NICs  []NIC            `json:"nics"`
}

// NIC is one NIC port or interface of a host.
type NIC struct {
	Name string `json:"name"`
	Rail int    `json:"rail"` // an index into Report.Rails
	Card
	// Outcome is a fault only if this NIC is blamed, or could not be told apart from one that is at fault.
	Outcome judge.Outcome `json:"outcome"`
	// SendGbps and ReceiveGbps are its best rates, so that a bad partner does not show in them.
	SendGbps    float64 `json:"send_gbps"`
	ReceiveGbps float64 `json:"receive_gbps"`
}

// Card is what a host says of one of its NICs. A zero value is unknown.
type Card struct {
	Address   string `json:"address,omitzero"` // with the length of its subnet, if it has one
	MTU       int    `json:"mtu,omitzero"`
	SpeedMbps int    `json:"speed_mbps,omitzero"`
	Driver    string `json:"driver,omitzero"`
	Firmware  string `json:"firmware,omitzero"`
	RDMA      bool   `json:"rdma,omitzero"`
	// Virtual is for a NIC that is no hardware, and whose speed is therefore made up.
	Virtual bool `json:"virtual,omitzero"`
}

// Link is one trial between two NICs.
type Link struct {
	Round         int           `json:"round"` // from 1
	A             End           `json:"a"`
	B             End           `json:"b"`
	Outcome       judge.Outcome `json:"outcome"`
	LatencyMicros float64       `json:"latency_us,omitzero"`
	AToB          judge.Stream  `json:"a_to_b"`
	BToA          judge.Stream  `json:"b_to_a"`
	Error         string        `json:"error,omitzero"`
}

// End names a NIC of a host.
type End struct {
	Host string `json:"host"`
	NIC  string `json:"nic"`
}

func (e End) String() string { return e.Host + " " + e.NIC }
