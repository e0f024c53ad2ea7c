package control

// Notes between two processes that have a session. They belong to no comm, and keep no session open.

import (
	"slices"

	"weft/internal/wire"
)

const (
	// notePart fits a frame in base64.
	notePart = wire.MaxFrame / 2
	maxNote  = 64 << 20
)

// Neighbour is the other end of one session.
type Neighbour struct{ key sessionKey }

// End is how a session ended.
type End int

// The ends of a session.
const (
	Finished    End = iota // it had no comm left
	Died                   // the process has gone
	Unreachable            // nothing is known of the process
)

// Notes takes what neighbours send. It must not wait.
type Notes interface {
	HandleNote(from Neighbour, note []byte)
	// HandleEnd is the last call for a neighbour.
	HandleEnd(Neighbour, End)
}

func endOf(comms int, processHasEnded bool) End {
	switch {
	case comms == 0:
		return Finished
	case processHasEnded:
		return Died
	}
	return Unreachable
}

// Neighbours lists the sessions that have been set up.
func (n *Node) Neighbours() (all []Neighbour) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for key, s := range n.sessions {
		if s.established {
			all = append(all, Neighbour{key})
		}
	}
	return all
}

// SendNote queues a note, unless the session has ended.
func (n *Node) SendNote(to Neighbour, note []byte) (queued bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	s := n.sessions[to.key]
	if s != nil {
		s.sendNoteLocked(note)
	}
	return s != nil
}

// Greet sets the note that each neighbour gets once, now or when its session begins.
func (n *Node) Greet(note []byte) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.greeting = note
	for _, s := range n.sessions {
		s.greetLocked()
	}
}

func (s *session) greetLocked() {
	if !s.greeted && s.node.greeting != nil {
		s.greeted = true
		s.sendNoteLocked(s.node.greeting)
	}
}

func (s *session) sendNoteLocked(note []byte) {
	left := len(note)
	for part := range slices.Chunk(note, notePart) {
		left -= len(part)
		s.sendLocked(wire.Message{Note: part, More: left > 0})
	}
}

// addToNote drops a note that is too long.
func (s *session) addToNote(part *wire.Message) {
	if len(s.note) <= maxNote {
		s.note = append(s.note, part.Note...)
	}
	if part.More {
		return
	}
	if notes := s.node.config.Notes; notes != nil && len(s.note) <= maxNote {
		notes.HandleNote(Neighbour{s.key}, s.note)
	}
	s.note = nil
}
