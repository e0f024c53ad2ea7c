// Package control is the TCP side channel between weft processes. It carries
// one conversation for each comm, and notices a dead peer even where the
// fabric would stay silent. Nothing in it blocks its caller on a peer.
package control

import (
	"weft/internal/wire"
)

// Channel is a process's end of the control channel.
type Channel interface {
	// Handle returns the handle that leads to one of this process's listeners.
	Handle(listener uint64) (wire.Handle, error)
	// Call starts a conversation with the process that made handle.
	Call(handle wire.Handle, handler Handler) (Conversation, error)
	// Close drops every connection and waits for nothing.
	Close()
}

// Conversation carries one comm's messages, reliably and in order.
type Conversation interface {
	// Send queues a message.
	Send(message wire.Message)
	// End stops listening. What is queued is still sent.
	End()
	Peer() wire.Peer
}

// Handler is one end of a conversation. Calls to it do not overlap.
type Handler interface {
	Handle(message *wire.Message)
	// HandleLoss is the last call when the peer's process can no longer be reached.
	HandleLoss(cause error)
}

// Host takes what other processes ask of this one.
type Host interface {
	// Answer returns the handler that will take the rest of a conversation, or
	// nil to end it.
	Answer(conversation Conversation, open *wire.Open) Handler
	// Refuse tells a listener, if it still waits, that its peer came and cannot
	// be served.
	Refuse(listener uint64, cause error)
}

// AnyListener stands for every waiting listener, when a peer cannot even be
// asked which one it wants.
const AnyListener = 0
