// Package survey has the ranks of a job gather each other's snapshots, to reach a verdict when the
// job stands still, and for weft top --job.
//
// A rank asks its neighbours: the job's other processes on its host, and a few of those that it has a
// control session with. Each asks its own in turn, and answers the first that asked it with its snapshot
// and all that it was given. So a survey takes a bounded number of notes for each rank, and no new connection between hosts.
//
// Member holds the rules, with no lock, clock or I/O. Agent runs one in a process.
package survey

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"time"

	"weft/internal/monitor"
)

// note is what one process sends to another. It holds one thing.
type note struct {
	// From is where to answer a note that came by the host's sockets.
	From monitor.Address `json:"from,omitempty"`
	// Card says who the sender is, so that it can be named when it no longer answers. Reply asks for one in return.
	Card  *monitor.Snapshot `json:"card,omitempty"`
	Reply bool              `json:"reply,omitempty"`

	Survey uint64 `json:"survey,omitempty"`
	Ask    *ask   `json:"ask,omitempty"`
	// Joined says that the answer will take a while.
	Joined bool    `json:"joined,omitempty"`
	Answer *answer `json:"answer,omitempty"`
}

type purpose string

const (
	toView    purpose = "view"    // for weft top
	toJudge   purpose = "judge"   // some rank has long made no call
	toConfirm purpose = "confirm" // the survey before has found a wait
)

type ask struct {
	Purpose purpose `json:"purpose"`
	// Priority decides between surveys that would each end in a report.
	Priority priority      `json:"priority,omitzero"`
	Within   time.Duration `json:"within"`
	Job      string        `json:"job,omitempty"`
	// Dictionary is text like a snapshot's, against which each is compressed.
	Dictionary string `json:"dictionary"`
	// Whole names the processes that give all the calls that they have kept.
	Whole []string `json:"whole,omitempty"`
	// Asked lists the processes on the receiver's host that have been asked already.
	Asked []monitor.Address `json:"asked,omitempty"`
}

// priority is lowest for the survey that wins. Turn exceeds that of every survey that its starter has
// heard of, so a survey cannot lose to one that began after it had passed by.
type priority struct {
	Turn uint64 `json:"turn"`
	// Starter is a random number that each member keeps.
	Starter uint64 `json:"starter"`
}

// beats is false between two surveys of one starter. The earlier is over, though parts of the job may still follow it.
func (p priority) beats(other priority) bool {
	return p.Starter != other.Starter && (p.Turn < other.Turn || p.Turn == other.Turn && p.Starter < other.Starter)
}

type answer struct {
	// Yield says that a better survey is under way.
	Yield bool `json:"yield,omitempty"`
	// parts follow the JSON, and are passed on unread.
	parts []byte
}

func (n *note) encode() []byte {
	text, _ := json.Marshal(n) // plain structs always marshal
	encoded := asPart(text)
	if n.Answer != nil {
		encoded = append(encoded, n.Answer.parts...)
	}
	return encoded
}

func decode(encoded []byte) (*note, error) {
	text, rest, err := cutPart(encoded)
	if err != nil {
		return nil, err
	}
	n := new(note)
	if err := json.Unmarshal(text, n); err != nil {
		return nil, err
	}
	if n.Answer != nil {
		n.Answer.parts = rest
	}
	if n.Card != nil {
		err = n.Card.Clean()
	}
	return n, err
}

// asPart puts the length first.
func asPart(part []byte) []byte {
	return append(binary.AppendUvarint(nil, uint64(len(part))), part...)
}

func cutPart(from []byte) (part, rest []byte, err error) {
	size, used := binary.Uvarint(from)
	if used <= 0 || size > uint64(len(from)-used) {
		return nil, nil, errors.New("it is cut short")
	}
	return from[used:][:size], from[used:][size:], nil
}
