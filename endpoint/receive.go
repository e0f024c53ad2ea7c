package endpoint

// A receive's buffer is filled one of two ways: a small message is copied into
// it, or it is granted and the sender writes pieces into it. A buffer that only
// a small message could fill is granted only if its send is announced. Small
// messages that come before their receive are parked.

import (
	"time"

	"weft/internal/fault"
	"weft/internal/protocol"
	"weft/internal/wire"
)

// RecvComm is the receiving end of a connection. Calls to Receive and Test must
// not overlap each other or Close.
type RecvComm struct {
	comm
	requests requests[receive]
	flusher  flusher

	// Guarded by the comm's mutex.
	sequences sequences
	posted    matchQueue[*destination] // not yet filled
	parked    matchQueue[stored]
	announced matchQueue[int] // sizes of sends that wait for a receive
	toGrant   matchQueue[*destination]
	granted   [maxSends]*destination
	lastGrant uint8
	lastKeys  [maxSends]wire.Key // what each name stood for last
	smallRun  int                // small messages since the last large one
	sawLarge  bool
	account   account
	epoch     uint32
	targets   []*rail // the rails that grants name
	report    wire.AckMsg
}

// Posting is one buffer of a receive.
type Posting struct {
	Buffer *Buffer
	Data   []byte
	Tag    int32
}

type receive struct {
	progress
	// flushes counts weft's own. They outlive the sender, and so have a count apart.
	flushes      progress
	count        int
	destinations [MaxGroup]destination
}

type destination struct {
	receive *receive
	key     wire.Key
	buffer  *Buffer
	data    []byte
	size    int       // bytes that have arrived
	since   time.Time // see dateWaits

	isGranted bool
	name      uint8
	seen      [wire.MaxPieces / 64]uint64
	pieces    int // zero until the last has landed
}

func newRecvComm(d *Device, protocols protocol.Terms) *RecvComm {
	r := &RecvComm{sequences: sequences{}}
	r.init(d, r, false, protocols)
	r.flusher.rails = make([]railFlush, len(d.engine.rails))
	return r
}

// Receive posts a group of buffers, each for the next send with its tag.
func (r *RecvComm) Receive(group []Posting) (Request, error) {
	if len(group) == 0 || len(group) > MaxGroup {
		return NoRequest, r.describe(fault.Internal.Errorf("a receive of %d buffers; 1 to %d are allowed", len(group), MaxGroup))
	}
	for i := range group {
		if err := r.check(group[i].Buffer, group[i].Data); err != nil {
			return NoRequest, err
		}
	}
	id, request := r.requests.take(MaxRequests)
	if request == nil {
		r.poll()
		return NoRequest, nil
	}
	r.accept(request, group)
	// Grants go with the next poll, and so share a message.
	r.attend()
	return id, nil
}

// Test reports whether a receive is done. If so, it fills the start of sizes
// with the bytes that each buffer got, and returns their count.
func (r *RecvComm) Test(id Request, sizes *[MaxGroup]int32) (count int, done bool, err error) {
	if id&flushRequest != 0 {
		done, err = r.testFlush(id &^ flushRequest)
		return 0, done, err
	}
	request, err := r.requests.get(id)
	if err != nil {
		return 0, false, err
	}
	if done, err = r.await(&request.progress, &r.failure); done {
		done, err = r.await(&request.flushes, &r.flusher.failure)
	}
	if done {
		count = request.count
		for i := range count {
			sizes[i] = int32(request.destinations[i].size)
		}
		r.requests.put(id)
	}
	return count, done, err
}

// Close discards unfinished receives and messages that nobody asked for.
func (r *RecvComm) Close() error {
	r.leave() // so that nothing lands, and asks for a read, after the loops are gone
	r.abortFlushes(nil)
	err := r.close()
	r.locked(func() {
		for r.parked.len() > 0 {
			r.parked.pop().value.Release()
		}
	})
	return err
}

func (r *RecvComm) accept(request *receive, group []Posting) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.watch(slow)
	request.count = len(group)
	request.pending.Store(int32(len(group)))
	for i, posting := range group {
		d := &request.destinations[i]
		*d = destination{
			receive: request, key: r.sequences.next(posting.Tag),
			buffer: posting.Buffer, data: posting.Data[:min(len(posting.Data), wire.MaxTransfer)],
		}
		if err := r.place(d); err != nil {
			r.fail(err)
			if r.failure.Load() != nil {
				// The peer has closed, but that is not why this receive fails.
				r.failure.Store(r.describe(err))
			}
		}
	}
}

func (r *RecvComm) place(d *destination) error {
	if parked, found := r.parked.take(d.key); found {
		defer parked.Release()
		return r.deliver(d, parked.message)
	}
	if r.sealed {
		return nil
	}
	r.posted.add(d.key, d)
	if size, found := r.announced.take(d.key); found {
		return r.grant(d, size)
	}
	if r.expectsWrite(d) {
		return r.grant(d, 0)
	}
	return nil
}

// retire takes a filled buffer off every list.
func (r *RecvComm) retire(d *destination) {
	r.posted.take(d.key)
	if d.isGranted {
		r.granted[d.name], r.lastKeys[d.name] = nil, d.key
		r.toGrant.take(d.key)
	}
}

func (r *RecvComm) uses(b *Buffer) bool {
	for posted := range r.posted.all() {
		if b == nil || posted.value.buffer == b {
			return true
		}
	}
	return false
}

func (r *RecvComm) farewell(closing *wire.Close) bool {
	closing.Unfinished = r.unfinished()
	return r.sawLarge
}

func (r *RecvComm) settle(*wire.Close) {
	for r.posted.len() > 0 {
		r.retire(r.posted.at(0).value)
	}
}
