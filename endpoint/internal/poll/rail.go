package poll

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/fault"
)

// CallerLane is the number of the first lane that has no worker. Others of its kind count
// down from it, and workers' lanes count from 1.
const CallerLane = 0

// Rail holds the lanes of one transport.Rail.
type Rail struct {
	threads *Threads
	backend transport.Rail
	name    string

	mu    sync.Mutex
	lanes map[int]*Lane
}

// NewRail returns a rail with no lane open.
func NewRail(threads *Threads, backend transport.Rail) *Rail {
	return &Rail{threads: threads, backend: backend, name: backend.Info().Name, lanes: map[int]*Lane{}}
}

// Lane returns the lane of this number. It opens one on first use, and again
// once a failed one has been closed.
func (r *Rail) Lane(number int) (*Lane, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.threads.halted.Load() {
		return nil, ErrHalted
	}
	if l := r.lanes[number]; l != nil {
		return l, l.Err() // without its lock, which a slow close may hold
	}
	backend, err := r.backend.OpenLane()
	if err != nil {
		return nil, fault.Explain(fmt.Errorf("open a lane on %s: %w", r.name, err))
	}
	l := &Lane{rail: r, threads: r.threads, backend: backend, number: number, conns: map[transport.PathID]*Conn{}}
	l.offloads = r.backend.Info().Offloads && !l.HasWorker()
	if _, peeks := backend.(transport.Peeker); peeks {
		r.threads.peeks.Store(true)
	}
	l.shareLock()
	r.lanes[number] = l
	r.threads.start(l)
	return l, nil
}

// Lanes returns the open lanes, by number.
func (r *Rail) Lanes() (lanes []*Lane) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, number := range slices.Sorted(maps.Keys(r.lanes)) {
		lanes = append(lanes, r.lanes[number])
	}
	return lanes
}

// Halt follows Threads.Halt, and returns once no thread is in a lane.
func (r *Rail) Halt() {
	for _, l := range r.Lanes() {
		l.locked(func() {
			l.wake()
			l.awaitCommandsLocked()
			if peeker, peeks := l.backend.(transport.Peeker); peeks && !l.closed.Load() {
				peeker.EndPeeks()
			}
		})
	}
}

// Close closes every lane, and then the rail. The threads must have ended.
func (r *Rail) Close() error {
	var errs []error
	for _, l := range r.Lanes() {
		l.locked(func() { errs = append(errs, l.closeLocked()) })
	}
	return errors.Join(append(errs, fault.Catch(r.backend.Close))...)
}

func (l *Lane) locked(do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	do()
}

func (r *Rail) remove(l *Lane) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lanes[l.number] == l {
		delete(r.lanes, l.number)
	}
}
