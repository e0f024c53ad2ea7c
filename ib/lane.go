package ib

import (
	"errors"
	"sync"
	"time"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/sys"
)

const (
	// A completion queue cannot overrun: every receive slot and every posted
	// request claims an entry first. Drivers add one and round up to a power of two.
	entriesWithSharedQueue = 8<<10 - 1
	entriesWithOwnQueues   = 64<<10 - 1
)

// lane is a completion queue and the queue pairs on it.
type lane struct {
	rail *rail
	// lock is held for every call but those that make or close something, which take it themselves.
	lock        sync.Locker
	completions *verbs.CompletionQueue
	sleeper     *sys.Sleeper
	entries     int
	claimed     int
	unsignaled  int // of those claimed
	pairs       map[verbs.PairNumber]*pair
	buffers     []buffer
	// failure is why the lane can no longer be polled. Its pairs can still be closed.
	failure error

	shared   *sharedInbox // nil on a device without shared receive queues
	spare    []*inbox     // of closed paths, on such a device
	promised int          // slots, to the open paths
	emptied  []*inbox     // those with slots to post again

	// inlined holds the inline messages of the batch that is being gathered.
	inlined [verbs.Batch][verbs.MaxInline]byte

	// One completion may stand for many events, and closing a pair polls too.
	events    []transport.Event
	delivered int

	gpuWorked bool // a transfer of GPU memory has completed
	fatal     fatalEvents
	ece       func() verbs.ECE
	preparing sync.WaitGroup
}

// buffer is a lane's own registered memory.
type buffer struct {
	memory []byte
	region *region
}

func (b buffer) close() error {
	if err := b.region.Close(); err != nil {
		return err
	}
	return sys.Unmap(b.memory)
}

func (r *rail) OpenLane() (transport.Lane, error) {
	if err := r.enterDevice(); err != nil {
		return nil, err
	}
	l := &lane{rail: r, lock: new(sync.Mutex), pairs: map[verbs.PairNumber]*pair{}}
	l.ece = sync.OnceValue(l.probeECE)
	if err := l.open(); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return &flushingLane{lane: l}, nil
}

// enterDevice keeps the device as it is until the new lane has closed.
func (r *rail) enterDevice() error {
	if err := r.watcher.start(); err != nil {
		return err
	}
	r.opening.RLock()
	defer r.opening.RUnlock()
	if r.isDeviceLost() {
		return errDeviceFailed
	}
	r.device.lanes.Inc()
	return nil
}

// ShareLock implements transport.LockSharer.
func (l *lane) ShareLock(lock sync.Locker) { l.lock = lock }

func (l *lane) locked(do func()) {
	l.lock.Lock()
	defer l.lock.Unlock()
	do()
}

func (l *lane) open() (err error) {
	device := l.rail.device
	l.entries = min(entriesWithOwnQueues, device.Limits.Completions)
	if device.Limits.SharedReceives > 0 {
		l.entries = min(l.entries, entriesWithSharedQueue)
		if err = l.openSharedInbox(); err != nil {
			return err
		}
	}
	if l.completions, err = device.NewCompletionQueue(l.entries); err != nil {
		const entryBytes = 64
		return explainLockLimit(err, l.entries*entryBytes)
	}
	if l.rail.info.FastPath {
		reserved := l.entries / 16
		l.claimed += reserved
		l.completions.ReserveForFastPaths(reserved)
	}
	if l.sleeper, err = sys.NewSleeper(l.completions.Descriptor()); err != nil {
		return err
	}
	return l.rail.watcher.add(l)
}

// mapBuffer returns registered memory that lasts as long as the lane. The lane is unlocked.
func (l *lane) mapBuffer(size int) (buffer, error) {
	memory, err := sys.Map(size)
	if err != nil {
		return buffer{}, err
	}
	region, err := l.rail.register(transport.Memory{Bytes: memory})
	if err != nil {
		return buffer{}, errors.Join(err, sys.Unmap(memory))
	}
	l.locked(func() { l.buffers = append(l.buffers, buffer{memory, region}) })
	return buffer{memory, region}, nil
}

func (l *lane) Poll(events []transport.Event) (int, error) {
	l.completions.SetHasWork(false)
	if l.delivered == len(l.events) {
		// Only now has the engine finished with every message in the slots.
		l.events, l.delivered = l.events[:0], 0
		if l.failure == nil {
			l.failure = l.refill()
		}
		l.handleFatalEvents()
		// Returning nothing promises that the queue is empty.
		for more := true; more && len(l.events) == 0 && l.failure == nil; {
			more = l.collect()
		}
	}
	if l.failure != nil {
		return 0, l.failure
	}
	count := copy(events, l.events[l.delivered:])
	if l.delivered += count; l.delivered < len(l.events) || len(l.emptied) > 0 {
		l.completions.SetHasWork(true)
	}
	return count, nil
}

// collect turns a batch of completions into events, and reports whether there
// were any. It tries on a lane that has failed too, as pieces may have landed since.
func (l *lane) collect() bool {
	polled, err := l.completions.Poll()
	if err != nil && l.failure == nil {
		l.failure = err
	}
	for i := range polled {
		c := &polled[i]
		p := l.pairs[c.Pair]
		switch isFast := c.ID&verbs.FastID != 0; {
		case !isFast && c.ID >= firstSlotID:
			l.receive(p, c)
		case p == nil:
		case isFast:
			p.completeFast(c)
		default:
			p.complete(c)
		}
	}
	return len(polled) > 0
}

// drain empties the completion queue. That ends, as nothing is posted meanwhile.
func (l *lane) drain() {
	for more := true; more; {
		more = l.collect()
	}
	if l.delivered < len(l.events) || len(l.emptied) > 0 || l.failure != nil {
		l.Wake()
	}
}

func (l *lane) emit(event transport.Event) { l.events = append(l.events, event) }

func (l *lane) Arm() error { return l.completions.Arm() }

func (l *lane) Wait(timeout time.Duration) error { return l.sleeper.Sleep(timeout) }

func (l *lane) Wake() {
	l.completions.SetHasWork(true)
	l.sleeper.Wake()
}

// Peek implements transport.Peeker. A peek would run beside the lane's other calls.
func (l *lane) Peek() *sys.Peek {
	if l.rail.singleThreaded {
		return nil
	}
	return l.completions.Peek()
}

// EndPeeks implements transport.Peeker.
func (l *lane) EndPeeks() { l.completions.EndPeeks() }

func (l *lane) Close() (err error) {
	device := l.rail.device
	defer device.lanes.Dec()
	defer func() { err = device.unlessFailed(err) }()
	l.preparing.Wait()
	l.rail.watcher.remove(l)
	if l.shared != nil {
		err = l.shared.queue.Close()
	}
	for _, b := range l.buffers {
		err = errors.Join(err, b.close())
	}
	if l.sleeper != nil {
		err = errors.Join(err, l.sleeper.Close())
	}
	if l.completions != nil {
		err = errors.Join(err, l.completions.Close())
	}
	return err
}
