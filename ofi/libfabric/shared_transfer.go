package libfabric

/*
#cgo nocallback weft_fi_tsend
#cgo nocallback weft_psm3_tsend
#cgo nocallback weft_fi_trecv
#cgo nocallback weft_fi_write_to
#cgo nocallback weft_fi_write_plain
#cgo nocallback weft_fi_read_from
#include "shared.h"
*/
import "C"

// Buffer is the local side of a transfer. Its memory must not be Go's.
type Buffer struct {
	Bytes      []byte
	Descriptor Descriptor
}

// Remote is a place in a peer's registered memory.
type Remote struct {
	Peer         Peer
	Address, Key uint64
}

// Send posts a tagged message.
func (e *SharedEndpoint) Send(b Buffer, to Peer, tag uint64, context Context) error {
	if e.ep == nil {
		return ErrClosed
	}
	e.cq.keys.beginLookups() // a post that finds no room makes progress
	defer e.cq.keys.endLookups()
	if e.isPSM3 {
		return check("fi_tsend", C.weft_psm3_tsend(e.ep, start(b.Bytes), C.size_t(len(b.Bytes)), C.uint64_t(b.Descriptor),
			C.fi_addr_t(to), C.uint64_t(tag), C.uint64_t(context)))
	}
	return check("fi_tsend", C.weft_fi_tsend(e.ep, start(b.Bytes), C.size_t(len(b.Bytes)), C.uint64_t(b.Descriptor),
		C.fi_addr_t(to), C.uint64_t(tag), C.uint64_t(context)))
}

// Greet sends an empty message that has no completion, for the sake of the connection that
// it makes. Whatever goes wrong, the next Send meets too.
func (e *SharedEndpoint) Greet(to Peer, tag uint64) {
	C.fi_tinject(e.ep, nil, 0, C.fi_addr_t(to), C.uint64_t(tag))
}

// Receive posts a buffer for any peer's message with exactly this tag.
func (e *SharedEndpoint) Receive(b Buffer, tag uint64, context Context) error {
	if e.ep == nil {
		return ErrClosed
	}
	e.cq.keys.beginLookups()
	defer e.cq.keys.endLookups()
	return check("fi_trecv", C.weft_fi_trecv(e.ep, start(b.Bytes), C.size_t(len(b.Bytes)), C.uint64_t(b.Descriptor),
		C.uint64_t(tag), C.uint64_t(context)))
}

// Write posts a remote write, which gives the peer a completion with data.
func (e *SharedEndpoint) Write(b Buffer, to Remote, data uint64, context Context) error {
	if e.ep == nil {
		return ErrClosed
	}
	e.cq.keys.beginLookups()
	defer e.cq.keys.endLookups()
	return check("fi_writedata", C.weft_fi_write_to(e.ep, start(b.Bytes), C.size_t(len(b.Bytes)), C.uint64_t(b.Descriptor),
		C.uint64_t(data), C.fi_addr_t(to.Peer), C.uint64_t(to.Address), C.uint64_t(to.Key), C.uint64_t(context)))
}

// WritePlain posts a remote write that gives the peer no completion.
func (e *SharedEndpoint) WritePlain(b Buffer, to Remote, context Context) error {
	if e.ep == nil {
		return ErrClosed
	}
	e.cq.keys.beginLookups()
	defer e.cq.keys.endLookups()
	return check("fi_write", C.weft_fi_write_plain(e.ep, start(b.Bytes), C.size_t(len(b.Bytes)), C.uint64_t(b.Descriptor),
		C.fi_addr_t(to.Peer), C.uint64_t(to.Address), C.uint64_t(to.Key), C.uint64_t(context)))
}

// Read posts a remote read.
func (e *SharedEndpoint) Read(b Buffer, from Remote, context Context) error {
	if e.ep == nil {
		return ErrClosed
	}
	e.cq.keys.beginLookups()
	defer e.cq.keys.endLookups()
	return check("fi_read", C.weft_fi_read_from(e.ep, start(b.Bytes), C.size_t(len(b.Bytes)), C.uint64_t(b.Descriptor),
		C.fi_addr_t(from.Peer), C.uint64_t(from.Address), C.uint64_t(from.Key), C.uint64_t(context)))
}

// Cancel asks for a receive back. Either way it ends with an entry in the
// completion queue.
func (e *SharedEndpoint) Cancel(context Context) {
	if e.ep != nil {
		C.weft_fi_cancel(e.ep, C.uint64_t(context))
	}
}

// Poll is CompletionQueue.Read on the endpoint's queue.
func (e *SharedEndpoint) Poll(completions []Completion) (int, *Failure, error) {
	if e.ep == nil {
		return 0, nil, ErrClosed
	}
	return e.cq.Read(completions)
}

// Health returns an error that the provider has put in the event queue.
func (e *SharedEndpoint) Health() error {
	if e.ep == nil || e.events.eq == nil {
		return nil
	}
	event, _, err := e.events.Read()
	if err != nil {
		return err
	}
	return event.Err
}
