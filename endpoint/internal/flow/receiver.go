package flow

import (
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/internal/mr"
	"weft/internal/sys"
	"weft/internal/wire"
)

// Receive is one receive request: a group of buffers.
type Receive struct {
	// pending is how its end reaches NCCL without a lock. Whoever lowers it to
	// zero must not touch the request afterwards.
	pending atomic.Int32
	// Flushes counts the reads of GPU memory that the engine has begun for it.
	// They outlive the sender, and so have a count apart.
	Flushes atomic.Int32

	count   int
	buffers [MaxGroup]RecvBuffer
}

// RecvBuffer is one buffer of a Receive. Its exported fields are for reading.
type RecvBuffer struct {
	Receive *Receive
	Buffer  *mr.Buffer
	Data    []byte

	key   wire.Key
	size  int       // bytes that have arrived
	since time.Time // see Waits

	isGranted bool
	name      uint8 // in its grant
	pieces    int   // of a granted write; zero until the last has landed
	seen      pieceSet

	// Of pieces that the receiver places.
	claimed          pieceSet
	total, pieceSize uint32
	slot             *mr.Slot // holds Data, if this stands in for a buffer that is not posted yet
}

// Start readies the request for count calls of Receiver.Post.
func (r *Receive) Start(count int) {
	r.count = 0
	r.pending.Store(int32(count))
}

// Done reports whether every buffer is filled. It needs no lock.
func (r *Receive) Done() bool { return r.pending.Load() == 0 }

// Pending returns the word that is zero once every buffer is filled.
func (r *Receive) Pending() *atomic.Int32 { return &r.pending }

// Sizes gives the bytes that each buffer got, and returns their count.
func (r *Receive) Sizes(sizes *[MaxGroup]int32) int {
	for i := range r.count {
		sizes[i] = int32(r.buffers[i].size)
	}
	return r.count
}

// complete is the one place where a receive completes: at once if its send is done
// already, and otherwise once its acknowledgement has been posted.
func (b *RecvBuffer) complete() { b.Receive.pending.Dec() }

// fill copies a whole message into the buffer.
func (b *RecvBuffer) fill(payload []byte) error {
	if len(payload) > len(b.Data) {
		return oversized(b.key, len(payload), len(b.Data))
	}
	sys.CopyWords(b.Data, payload)
	b.size = len(payload)
	b.complete()
	return nil
}

type receiverState uint8

const (
	receiving receiverState = iota
	closing                 // it grants no more
	sealed                  // only what is parked can still be received
)

// Receiver is the receiving end. The zero value has nothing posted.
type Receiver struct {
	smallLimit int
	pool       *mr.Pool
	state      receiverState
	work       Work

	sequences sequences
	posted    matchQueue[*RecvBuffer] // not yet filled
	parked    matchQueue[stored]      // small messages that wait for a receive
	ready     matchQueue[int]         // sizes of other sends that wait for one
	window    recvWindow

	toGrant  matchQueue[*RecvBuffer]
	granted  [MaxSends]*RecvBuffer // by name
	lastName uint8
	lastKeys [MaxSends]wire.Key // what each name stood for last
	smallRun int                // small messages since the last large one
	sawLarge bool

	streaming, placed, anyPaused bool
	streamTag                    int32 // of the first piece placed
	lateAcks                     lateAcks
	leftovers                    map[wire.Key]leftover
	unexpected                   unexpected
	leftoverBytes                int
}

// NewReceiver returns a receiver that takes small messages up to smallLimit, and
// parks them in pool. If the sender streams, it grants nothing unasked.
func NewReceiver(smallLimit int, streaming bool, pool *mr.Pool) Receiver {
	return Receiver{smallLimit: smallLimit, streaming: streaming, pool: pool}
}

// TakeWork returns what has become due since the last call.
func (r *Receiver) TakeWork() Work { return r.work.take() }

// Post adds a buffer to request, for the next send with this tag.
func (r *Receiver) Post(request *Receive, buffer *mr.Buffer, data []byte, tag int32) error {
	b := &request.buffers[request.count]
	request.count++
	*b = RecvBuffer{} // in place; a literal would be built and then copied
	b.Receive, b.Buffer, b.Data, b.key = request, buffer, data[:min(len(data), wire.MaxTransfer)], r.sequences.next(tag)
	if i := r.parked.find(b.key); i >= 0 {
		parked := r.parked.remove(i).value
		defer parked.slot.Release()
		return r.deliver(b, parked.message)
	}
	if r.state == sealed {
		return r.deliverLast(b)
	}
	r.posted.add(b.key, b)
	if r.placed {
		r.resumePaths()
		if found, err := r.deliverUnexpected(b); found {
			return err
		}
	}
	if i := r.ready.find(b.key); i >= 0 {
		return r.grantFor(b, r.ready.remove(i).value)
	}
	if r.expectsWrite(b) {
		r.grant(b)
	}
	return nil
}

// HandleSmall takes a small message, and the empty ones that ride on it.
func (r *Receiver) HandleSmall(message *wire.DataMsg) error {
	number, key := message.Number, message.Key
	err := r.handleOne(number, key, message.Payload)
	for left := message.ZeroCount; err == nil && left > 0; left-- {
		number++
		key.Seq++
		err = r.handleOne(number, key, nil)
	}
	return err
}

func (r *Receiver) handleOne(number uint32, key wire.Key, payload []byte) error {
	if len(payload) > max(r.smallLimit, 0) {
		return wire.ProtocolErrorf("a small message of %d bytes", len(payload))
	}
	if isNew, err := r.window.admit(number, len(payload)); !isNew {
		return err
	}
	r.work |= StartTimer
	r.smallRun++
	if i := r.posted.find(key); i >= 0 {
		b := r.posted.at(i).value
		if b.claimed.len() > 0 {
			return wire.ProtocolErrorf("a small message for %v, which has pieces", key)
		}
		r.unlist(b)
		return r.deliver(b, payload)
	}
	r.ready.take(key)
	slot, err := r.pool.Take(len(payload))
	if err == nil {
		r.parked.add(key, stored{slot, slot.Space[:copy(slot.Space, payload)]})
	}
	return err
}

func (r *Receiver) deliver(b *RecvBuffer, payload []byte) error {
	if err := b.fill(payload); err != nil {
		return err
	}
	if r.work |= StartTimer; r.window.release(len(payload)) {
		r.work |= PostMessage
	}
	return nil
}

// unlist takes a buffer that nothing more may fill off every list.
func (r *Receiver) unlist(b *RecvBuffer) {
	r.posted.take(b.key)
	if b.isGranted {
		r.granted[b.name], r.lastKeys[b.name] = nil, b.key
		if r.toGrant.len() > 0 {
			r.toGrant.take(b.key)
		}
	}
}

// Uses reports whether an unfilled buffer refers to b, or if b is nil, whether
// there is any.
func (r *Receiver) Uses(b *mr.Buffer) bool {
	for posted := range r.posted.all() {
		if b == nil || posted.value.Buffer == b {
			return true
		}
	}
	return false
}
