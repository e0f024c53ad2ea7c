package shared

import (
	"errors"
	"slices"
	"time"

	"weft/endpoint/transport"
	"weft/ofi/libfabric"
)

const (
	// A closed path's last signals get a few tries. To a dead peer, tcp dials
	// again at each one and never gives up.
	orphanRetry   = 10 * time.Millisecond
	orphanTimeout = 5 * time.Second
)

func (l *lane) post(op *operation) (err error) {
	if l.isGreeting() {
		return libfabric.ErrAgain
	}
	local := libfabric.Buffer{Bytes: op.memory}
	if op.region != nil {
		local.Descriptor = libfabric.Descriptor(op.region.descriptor.Load())
	}
	switch op.kind {
	case sendMessage, sendSignal, sendConfirmation, sendPiece:
		err = l.ep.Send(local, op.path.peer, op.tagOrData, op.context)
	case receiveMessage, receivePiece, discardPiece:
		err = l.ep.Receive(local, op.tagOrData, op.context)
	case writePiece:
		err = l.ep.Write(local, op.remote(), op.tagOrData, op.context)
	case writePlain:
		err = l.ep.WritePlain(local, op.remote(), op.context)
	case readBack:
		err = l.ep.Read(local, op.remote(), op.context)
	}
	if err == nil {
		op.state = posted
	}
	return err
}

func (op *operation) remote() libfabric.Remote {
	return libfabric.Remote{Peer: op.path.peer, Address: op.target.Address, Key: op.target.Key}
}

// cancel asks for a posted receive back, if the provider may be entered.
func (l *lane) cancel(op *operation) {
	if l.broken == nil && !l.isGreeting() {
		l.ep.Cancel(op.context)
	}
}

// postOrBusy is for what the engine will offer again.
func (l *lane) postOrBusy(op *operation) error {
	err := l.post(op)
	if err != nil {
		l.release(op)
	}
	if errors.Is(err, libfabric.ErrAgain) {
		return transport.ErrBusy
	}
	return err
}

// postOrQueue is for what the lane must see through by itself.
func (l *lane) postOrQueue(op *operation) error {
	err := l.post(op)
	if errors.Is(err, libfabric.ErrAgain) {
		l.outbox = append(l.outbox, op)
		l.queueing.Store(true)
		if !l.hasPaths.Load() {
			l.Wake() // its thread may sleep for good
		}
		return nil
	}
	if err != nil {
		l.release(op)
	}
	return err
}

// retryOutbox tries every entry, as one peer's lack of room must not stop the others.
func (l *lane) retryOutbox() {
	if len(l.outbox) == 0 {
		return
	}
	now := time.Now()
	l.outbox = slices.DeleteFunc(l.outbox, func(op *operation) bool { return l.retry(op, now) })
	l.queueing.Store(len(l.outbox) > 0)
}

func (l *lane) retry(op *operation, now time.Time) (done bool) {
	if (op.kind == sendSignal || op.kind == sendConfirmation) && op.path.failure != nil {
		switch {
		case op.giveUpAt.IsZero():
			op.giveUpAt = now.Add(orphanTimeout)
		case now.After(op.giveUpAt):
			l.release(op)
			return true
		case now.Before(op.retryAt):
			return false
		}
		op.retryAt = now.Add(orphanRetry)
	}
	err := l.post(op)
	if errors.Is(err, libfabric.ErrAgain) {
		return false
	}
	if err != nil {
		err = l.classify(op.kind, err)
		l.release(op)
		op.path.fail(err)
	}
	return true
}

// postReceives keeps receives posted for messages. They cannot be overrun: a provider
// keeps or delays what finds none, and every poll posts them again.
func (l *lane) postReceives() error {
	const most = 64
	for l.receivesPosted < max(min(most, l.rail.traits.ReceiveQueue/2), 1) {
		op, err := l.newMessage(receiveMessage, nil)
		if err != nil {
			return err
		}
		op.tagOrData = messageTag
		if err := l.postOrBusy(op); errors.Is(err, transport.ErrBusy) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}
