package endpoint

// A receive's buffer is filled one of two ways: a small message is copied into
// it, or it is granted and the sender writes pieces into it. A buffer that only
// a small message could fill is granted only if its send is announced. Small
// messages that come before their receive are parked.

import (
	"math/bits"
	"time"

	"go.uber.org/atomic"

	"weft/internal/fault"
	"weft/internal/hostmem"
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
	parked    matchQueue[*slot]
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
	report    wire.Report
}

// Posting is one buffer of a receive.
type Posting struct {
	Buffer *Buffer
	Data   []byte
	Tag    int32
}

type receive struct {
	progress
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

func newRecvComm(d *Device) *RecvComm {
	r := &RecvComm{sequences: sequences{}}
	r.init(d, r, false)
	r.flusher.loops, r.flusher.wrote = make([]atomic.Pointer[loop], len(d.engine.rails)), make([]atomic.Bool, len(d.engine.rails))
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
	r.fenceFlushes(nil)
	err := r.close()
	r.locked(func() {
		for r.parked.len() > 0 {
			r.parked.pop().value.release()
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
		defer parked.release()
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

// expectsWrite says whether to grant d unasked. A grant costs as much as a small
// message, and NCCL posts far more room than it fills, so the sizes that came
// lately are the better guide. A wrong guess costs an announcement.
func (r *RecvComm) expectsWrite(d *destination) bool {
	const longRun = 16
	if len(d.data) > r.smallLimit {
		return r.smallRun < longRun || r.smallLimit == 0
	}
	return r.sawLarge && r.smallRun == 0 && len(d.data) >= directFrom && r.device.Workers() > 0
}

// noteLarge ends a run of small messages, and grants what it had held back.
func (r *RecvComm) noteLarge() {
	held := r.smallRun > 0
	r.smallRun, r.sawLarge = 0, true
	for i := 0; held && i < r.posted.len(); i++ {
		if d := r.posted.at(i).value; len(d.data) > r.smallLimit {
			_ = r.grant(d, 0) // nothing is smaller than an empty send
		}
	}
}

// grant offers d to its send, which is known to have at least size bytes.
func (r *RecvComm) grant(d *destination, size int) error {
	if size > len(d.data) {
		return oversized(d.key, size, len(d.data))
	}
	// The farewell has listed every buffer that may still be written.
	if !d.isGranted && !r.saidClose {
		// Names go round, so that a stray notice finds an unused one.
		for r.lastGrant++; r.granted[r.lastGrant] != nil; {
			r.lastGrant++
		}
		d.isGranted, d.name, r.granted[r.lastGrant] = true, r.lastGrant, d
		r.toGrant.add(d.key, d)
		r.schedulePrimary()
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

func (r *RecvComm) received(p *path, message []byte) error {
	var parcel wire.Parcel
	if err := parcel.Decode(message); err != nil {
		return breach("%v", err)
	}
	switch parcel.Kind {
	case wire.Small:
		p.count(len(parcel.Payload))
		return r.takeSmall(&parcel)
	case wire.Announcement:
		return r.takeAnnouncement(parcel.Key, int(parcel.Number))
	default:
		r.greeted(p)
		return nil
	}
}

func (r *RecvComm) takeSmall(parcel *wire.Parcel) error {
	if len(parcel.Payload) > r.smallLimit {
		return breach("a small message of %d bytes", len(parcel.Payload))
	}
	if isNew, err := r.account.admit(parcel); !isNew {
		return err
	}
	r.watch(slow)
	if r.smallRun++; len(parcel.Payload) >= directFrom {
		defer r.noteLarge()
	}
	if i := r.posted.find(parcel.Key); i >= 0 {
		d := r.posted.at(i).value
		r.retire(d)
		return r.deliver(d, parcel.Payload)
	}
	r.announced.take(parcel.Key)
	parked, err := r.device.rails[0].pool.take(len(parcel.Payload))
	if err != nil {
		return err
	}
	parked.message = parked.space[:copy(parked.space, parcel.Payload)]
	r.parked.add(parcel.Key, parked)
	return nil
}

func (r *RecvComm) deliver(d *destination, payload []byte) error {
	if len(payload) > len(d.data) {
		return oversized(d.key, len(payload), len(d.data))
	}
	hostmem.CopyWords(d.data, payload)
	d.size = len(payload)
	d.receive.pending.Dec()
	if r.account.release(len(payload)) {
		r.schedulePrimary()
	}
	r.watch(slow)
	return nil
}

func (r *RecvComm) takeAnnouncement(key wire.Key, size int) error {
	if size > r.smallLimit {
		defer r.noteLarge()
	}
	switch i := r.posted.find(key); {
	case i >= 0:
		return r.grant(r.posted.at(i).value, size)
	case r.sequences.issued(key) || r.parked.find(key) >= 0:
		// Its message overtook it.
	case r.announced.len() >= 2*maxSends:
		return breach("more announcements than it can have sends")
	default:
		r.announced.add(key, size)
	}
	return nil
}

func (r *RecvComm) landed(p *path, notice wire.Notice, length int) error {
	d := r.granted[notice.Buffer()]
	if d == nil {
		return fault.System.Errorf("%s reported a piece of %d bytes for no posted receive of comm %d: a completion is unknown or came twice. "+
			"Its buffer last held %v, of which 0 bytes are outstanding", p.lane.rail.info.Name, length, r.number, r.lastKeys[notice.Buffer()])
	}
	word, bit := notice.Piece()/64, uint64(1)<<(notice.Piece()%64)
	if d.seen[word]&bit != 0 || length <= 0 || length > len(d.data)-d.size {
		return fault.System.Errorf("%s reported piece %d of comm %d, %v, twice or with a wrong length (%d bytes); up to %d bytes are outstanding",
			p.lane.rail.info.Name, notice.Piece(), r.number, d.key, length, len(d.data)-d.size)
	}
	if d.buffer.memory.GPU {
		raise(&r.flusher.wrote[p.lane.rail.index])
	}
	d.seen[word] |= bit
	d.size += length
	p.count(length)
	if notice.Last() {
		d.pieces = notice.Piece() + 1
	}
	if bits.OnesCount64(d.seen[0])+bits.OnesCount64(d.seen[1]) == d.pieces {
		r.retire(d)
		r.noteLarge()
		if d.buffer.memory.GPU && r.isStandby(p.lane.rail) {
			if err := r.flushUnasked(p.lane, d); err != nil {
				return err
			}
		}
		// The path that brought the last piece acknowledges, on its own thread.
		p.landed = append(p.landed, d)
		p.schedule()
	}
	return nil
}

func (r *RecvComm) hasPieces() bool { return false }

func (r *RecvComm) awaitsWrites() bool {
	for posted := range r.posted.all() {
		if posted.value.isGranted {
			return true
		}
	}
	return false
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
