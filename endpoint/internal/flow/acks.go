package flow

// What the receiver sends back: acknowledgements, credit and grants.

import "weft/internal/wire"

// creditBatch is how much credit is worth a message of its own. A sender that
// lacks credit for the largest small message is always owed more than this.
const creditBatch = wire.Window / 2

// recvWindow is a receiver's count of small messages and of their credit.
type recvWindow struct {
	received, spent, released    uint32
	ackedReceived, ackedReleased uint32
	due                          bool
}

// admit counts a small message, unless it came before by another way.
func (w *recvWindow) admit(number uint32, size int) (isNew bool, err error) {
	if wire.Before(number, w.received) {
		return false, nil
	}
	if number != w.received {
		return false, wire.ProtocolErrorf("small message %d came when %d was due", number, w.received)
	}
	w.received++
	// An empty send that has a grant needs no credit.
	if w.spent += wire.Cost(size); w.spent-w.released > wire.Window+MaxSends*wire.Overhead {
		return false, wire.ProtocolErrorf("it sent more than its credit")
	}
	return true, nil
}

// release frees a delivered message's credit, and reports whether the sender
// should now be told.
func (w *recvWindow) release(size int) bool {
	w.released += wire.Cost(size)
	w.due = w.due || w.released-w.ackedReleased >= creditBatch
	return w.due
}

func (w *recvWindow) hasNews() bool {
	return w.received != w.ackedReceived || w.released != w.ackedReleased
}

func (w *recvWindow) markAcked() {
	w.ackedReceived, w.ackedReleased, w.due = w.received, w.released, false
}

// OnTimer acknowledges what was too little for a message of its own, so that an
// idle sender keeps no copies.
func (r *Receiver) OnTimer() {
	waiting := r.unexpected.buffers.len() > 0 // which the sender must not take for a stall
	if waiting {
		r.work |= StartTimer
	}
	if r.window.due = r.window.hasNews() || r.lateAcks.keys.len() > 0 || waiting; r.window.due {
		r.work |= PostMessage
	}
}

// lateAcks holds the acknowledgements of copied and confirmed sends, for which nobody waits.
type lateAcks struct {
	keys  queue[wire.Key]
	bytes int
}

// ackLate has the primary path acknowledge a send at the next timer, or before the sender
// lacks room for its copies.
func (r *Receiver) ackLate(key wire.Key, copied int) {
	late := &r.lateAcks
	late.keys.push(key)
	if late.bytes += copied; late.bytes >= wire.Window/2 || late.keys.len() >= MaxSends/4 {
		r.window.due = true
		r.work |= PostMessage
	}
	r.work |= StartTimer
}

// Acks holds the full buffers that one path must acknowledge. They complete only
// afterwards, since NCCL may close the comm as soon as they do. Only the thread
// that serves the path uses it.
type Acks struct {
	due, encoded []*RecvBuffer
}

// Due reports whether a buffer waits for NextAck.
func (a *Acks) Due() bool { return len(a.due) > 0 }

// Posted completes the buffers whose acknowledgements have been posted. It needs
// no access to the Receiver.
func (a *Acks) Posted() {
	for _, b := range a.encoded {
		b.complete()
	}
	a.encoded = a.encoded[:0]
}

// Abandon completes all the buffers of a path that has closed. Resume or Close
// tells the sender of them.
func (a *Acks) Abandon() {
	a.encoded, a.due = append(a.encoded, a.due...), nil
	a.Posted()
}

// AckDue reports whether the primary path has credit or grants to send.
func (r *Receiver) AckDue() bool { return r.window.due || r.toGrant.len() > 0 }

// NextAck fills ack with as much as fits of what a path owes. The caller fills in
// the targets of the grants, of which each has this many. It returns the last key
// in ack, to name the message by.
func (r *Receiver) NextAck(ack *wire.AckMsg, acks *Acks, stream *Stream, primary bool, targets int) (last wire.Key) {
	ack.Received, ack.Released, ack.Targets = r.window.received, r.window.released, targets
	ack.Done, ack.Grants = ack.Done[:0], ack.Grants[:0]
	if ack.Unposted = 0; stream.paused || r.unexpected.buffers.len() > 0 {
		ack.Unposted = r.sequences.peek(r.streamTag).Seq + 1
	}
	for acks.Due() && ack.HasRoom() {
		b := acks.due[len(acks.due)-1]
		acks.due, acks.encoded = acks.due[:len(acks.due)-1], append(acks.encoded, b)
		ack.Done, last = append(ack.Done, b.key), b.key
	}
	if !primary {
		return last
	}
	for late := &r.lateAcks; late.keys.len() > 0 && ack.HasRoom(); late.bytes = 0 {
		last = late.keys.pop()
		ack.Done = append(ack.Done, last)
	}
	r.window.markAcked()
	r.window.due = r.lateAcks.keys.len() > 0
	for r.toGrant.len() > 0 && ack.HasRoom() {
		b := r.toGrant.pop().value
		ack.Grants, last = append(ack.Grants, wire.Grant{}), b.key
		grant := &ack.Grants[len(ack.Grants)-1]
		grant.Key, grant.Size, grant.Buffer = b.key, uint32(len(b.Data)), b.name
	}
	return last
}
