package monitor

import (
	"bytes"
	"encoding/json"
	"time"

	"weft/internal/log"
	"weft/internal/wire"
)

// MaxLine bounds a line, with its newline.
const MaxLine = 4096

// The kinds of event.
const (
	KindWarning  = "warning"
	KindStall    = "stall"
	KindFailover = "failover"
	KindRecovery = "recovery"
	KindError    = "error"
	KindVerdict  = "verdict"
	KindResumed  = "resumed" // the wait of a verdict has ended
	KindCalls    = "calls"
	KindDropped  = "dropped"
)

// PeerState is given with an error whose cause lies at the other end of a connection.
type PeerState string

// The states of a peer.
const (
	PeerEnded  PeerState = "ended"  // its process or its end of the connection
	PeerFailed PeerState = "failed" // it has reported an error of its own
	PeerSilent PeerState = "silent"
)

// Connection is what an event says of one, apart from its message.
type Connection struct {
	// Peer is the other end, if the connection has failed.
	Peer      wire.Process `json:"peer,omitzero"`
	PeerState PeerState    `json:"peerState,omitempty"`
	// Waits marks a failover that had nowhere to go.
	Waits bool `json:"waits,omitempty"`
}

// Event is one line.
type Event struct {
	Time time.Time `json:"time"`
	Kind string    `json:"kind"`
	wire.Process
	Message string `json:"message"`

	Job string `json:"job,omitempty"`
	// Number counts the process's lines from 1, so that a reader can tell when some are missing.
	Number uint64 `json:"n,omitempty"`
	// Uptime is the seconds since weft started in the process, which tells two runs of a job apart.
	Uptime float64 `json:"uptime,omitempty"`

	Connection
	// These belong to a verdict.
	Cause   Cause        `json:"cause,omitempty"`
	Culprit wire.Process `json:"culprit,omitzero"`
	Call    string       `json:"call,omitempty"`
	// These belong to an event of calls. AtVerdict says that the job's other ranks recorded theirs at the same moment.
	AtVerdict    bool          `json:"atVerdict,omitempty"`
	Communicator *Communicator `json:"communicator,omitempty"`
}

// line cuts the calls until they leave the message a quarter of the line, and then the message.
func (e Event) line() []byte {
	message := e.Message
	e.Message = ""
	for most := maxListed; e.Communicator != nil && most >= 0 && len(e.encode()) > MaxLine*3/4; most-- {
		e.Communicator = e.Communicator.latest(most)
	}
	for limit := MaxLine; ; limit = limit * 3 / 4 {
		e.Message = log.Excerpt(message, limit)
		if line := e.encode(); len(line) <= MaxLine {
			return line
		}
	}
}

func (e Event) encode() []byte {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // messages are full of arrows
	_ = encoder.Encode(e)        // plain structs always marshal
	return text.Bytes()
}
