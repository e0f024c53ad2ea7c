// Package monitor shows a process from outside: its counters to the commands
// that ask, and its warnings in an event log and on standard error. Whoever
// records a warning never waits for the disk or the pipe.
//
// Each process listens on an abstract unix socket, which ends with it, and
// writes one JSON snapshot to each caller that is its own user or root.
package monitor

import (
	"time"

	"weft/internal/wire"
)

// Format changes when a field of Snapshot changes its meaning.
const Format = 1

const (
	// MaxRecent is how many notices a snapshot keeps.
	MaxRecent = 4
	// MaxNotice bounds the text of each.
	MaxNotice = 1000
)

// State says whether a process gave its snapshot.
type State string

// The states of a process.
const (
	Running State = "running"
	Stopped State = "stopped" // by a signal or a debugger
	Silent  State = "not answering"
	// Only the other processes of its job can tell these two.
	Exited State = "exited" // it left its last record
	Died   State = "died"
)

// Snapshot is the state of one copy of the library.
type Snapshot struct {
	Format  int          `json:"format"`
	Process wire.Process `json:"process"`
	// Copy distinguishes copies of the library in one process.
	Copy    string    `json:"copy"`
	Time    time.Time `json:"time"`
	Release string    `json:"release,omitempty"`
	// Job is the launcher's name for the job, if it gave one.
	Job string `json:"job,omitempty"`

	// The reader fills these in, from what the kernel says.
	State State `json:"state"`
	UID   int   `json:"uid"` // negative if unknown
	// Problem is why the process gave no snapshot.
	Problem string `json:"problem,omitempty"`

	Traffic
	Communicators []Communicator `json:"communicators,omitempty"`
	// Verdicts holds the wait that this process has reported for its job, until that ends.
	Verdicts []Verdict `json:"verdicts,omitempty"`

	Stalls uint64   `json:"stalls"`
	Errors uint64   `json:"errors"`
	Recent []Notice `json:"recent,omitempty"`
}

// Traffic is the engine's part of a snapshot.
type Traffic struct {
	Comms int    `json:"comms"`
	Rails []Rail `json:"rails,omitempty"`
	Flows []Flow `json:"flows,omitempty"`
	Waits []Wait `json:"waits,omitempty"`
	Links []Link `json:"links,omitempty"`
}

// Rail is the health of one rail.
type Rail struct {
	Name string `json:"name"`
	// Watched is false with failover off, when nothing looks at the link.
	Watched  bool `json:"watched"`
	LinkDown bool `json:"linkDown"`
	// FailedRoutes names the peers' rails that are held out of use from here.
	FailedRoutes []string `json:"failedRoutes,omitempty"`
	// SlowRoutes names those that were last found much slower than the device's other routes.
	SlowRoutes []string `json:"slowRoutes,omitempty"`
	// SpeedMbps is the link's rating, or zero.
	SpeedMbps int `json:"speedMbps,omitempty"`
	// NIC is read only once the rail has carried traffic.
	NIC NIC `json:"nic,omitzero"`
}

// Flow is all that has gone over one rail, to and from one peer.
type Flow struct {
	Rail      string       `json:"rail"`
	Peer      wire.Process `json:"peer"`
	Sent      uint64       `json:"sentBytes"`
	Received  uint64       `json:"receivedBytes"`
	Failovers uint64       `json:"failovers"`
	// The reader works these out from two snapshots, in bytes a second.
	SendRate    float64 `json:"sendRate,omitempty"`
	ReceiveRate float64 `json:"receiveRate,omitempty"`
}

// Need is what a request waits for.
type Need string

// The needs of a request.
const (
	PeersSend    Need = "send"     // a receive, for the peer to send
	PeersReceive Need = "receive"  // a send, for the peer to post its receive
	Delivery     Need = "delivery" // a send that is under way, to be acknowledged
	Route        Need = "route"    // a connection, for a path that works
)

// Wait is the oldest of the requests that need the same thing of one peer.
type Wait struct {
	Peer    wire.Process `json:"peer"`
	Need    Need         `json:"needs"`
	Seconds float64      `json:"seconds"`
	Count   int          `json:"count"`
	// Via is the device, or the route if one is chosen.
	Via   string `json:"via"`
	Comm  uint64 `json:"comm"`
	Tag   int32  `json:"tag"`
	Seq   uint32 `json:"seq"`
	Bytes int    `json:"bytes"`
}

// Notice is a warning that the process has logged.
type Notice struct {
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind"`
	Message string    `json:"message"`
}
