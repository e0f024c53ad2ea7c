package shared

import (
	"fmt"
	"time"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

type operationKind uint8

const (
	sendMessage      operationKind = iota // for the engine
	sendSignal                            // for the lane: a bare header, or an empty piece
	sendConfirmation                      // for the engine: the end of a write without CQ data
	receiveMessage
	discardPiece
	// The rest use the engine's memory.
	sendPiece
	writePiece
	writePlain
	receivePiece
	readBack
)

func (k operationKind) borrows() bool { return k >= sendPiece }

type operationState uint8

const (
	free operationState = iota
	queued
	posted
)

// operation is one post to the provider. A free one keeps its fields, so that a
// second completion can be traced to its path.
type operation struct {
	context libfabric.Context
	state   operationState
	kind    operationKind
	path    *path // nil while a receive belongs to none
	id      transport.OpID

	memory    []byte
	region    *region // nil for an empty piece
	slot      *slot   // released with the operation
	tagOrData uint64  // the tag, or the CQ data of a write
	target    wire.Target
	piece     wire.PieceID

	// These time the retries of one whose path has closed.
	retryAt, giveUpAt time.Time

	next *operation // in the list of free ones
}

const (
	// maxOperations is out of reach but for thousands of busy paths, or dead
	// peers whose operations never end.
	maxOperations = 1 << 18
	// quarantinedOperations wait before reuse, so that a doubled completion finds its
	// operation free and does not end another.
	quarantinedOperations = 512
)

// operations lends contexts, which providers keep pointers to.
type operations struct {
	contexts       []byte
	all            []*operation
	oldest, newest *operation
	freeCount      int
}

func (o *operations) init() (err error) {
	o.contexts, err = sys.Map(maxOperations * libfabric.ContextSize)
	return err
}

func (o *operations) take() (*operation, error) {
	switch {
	case o.freeCount <= quarantinedOperations && len(o.all) < maxOperations:
		op := &operation{context: libfabric.Context(sys.AddressOf(o.contexts[len(o.all)*libfabric.ContextSize:]))}
		o.all = append(o.all, op)
		return op, nil
	case o.freeCount == 0:
		return nil, fmt.Errorf("%d operations are outstanding on one endpoint", maxOperations)
	}
	op := o.oldest
	o.oldest = op.next
	o.freeCount--
	*op = operation{context: op.context}
	return op, nil
}

func (o *operations) put(op *operation) {
	if o.freeCount++; o.freeCount == 1 {
		o.oldest = op
	} else {
		o.newest.next = op
	}
	op.state, o.newest = free, op
}

// find returns nil for a context that is not one of these.
func (o *operations) find(context libfabric.Context) *operation {
	const size = uint64(libfabric.ContextSize)
	offset := uint64(context) - uint64(sys.AddressOf(o.contexts))
	if offset%size != 0 || offset/size >= uint64(len(o.all)) {
		return nil
	}
	return o.all[offset/size]
}

func (l *lane) newOperation(kind operationKind, p *path) (*operation, error) {
	op, err := l.operations.take()
	if err != nil {
		return nil, err
	}
	op.kind, op.path, op.state = kind, p, queued
	op.count(l, 1)
	return op, nil
}

// newMessage returns an operation on a slot of its own.
func (l *lane) newMessage(kind operationKind, p *path) (*operation, error) {
	s, err := l.slots.Take(l.rail.slotSize)
	if err != nil {
		return nil, err
	}
	op, err := l.newOperation(kind, p)
	if err != nil {
		s.Release()
		return nil, err
	}
	op.slot, op.memory, op.region = s, s.Space[:l.rail.slotSize], s.Slab
	return op, nil
}

// release ends an operation that the provider does not have, or no longer.
func (l *lane) release(op *operation) {
	op.count(l, -1)
	releaseSlot(op.slot)
	op.slot, op.region = nil, nil
	l.operations.put(op)
}

func (op *operation) count(l *lane, change int) {
	switch {
	case op.kind == receiveMessage:
		l.receivesPosted += change
	case op.kind == sendMessage:
		op.path.sending += change
	case op.kind.borrows():
		op.path.borrowed += change
	}
}
