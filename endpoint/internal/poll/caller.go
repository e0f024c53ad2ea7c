package poll

// NCCL's thread serves a comm's lanes itself, unless a worker is at it. So a
// small message need not wait for a worker to wake up, or to get its core back.

import (
	"slices"

	"go.uber.org/atomic"
)

// Set holds the lanes that one comm's callers serve. The zero value is empty.
type Set struct {
	lanes atomic.Pointer[[]*Lane]
}

func (s *Set) list() []*Lane {
	if lanes := s.lanes.Load(); lanes != nil {
		return *lanes
	}
	return nil
}

// Add puts l in the set. Calls to Add must not overlap each other.
func (s *Set) Add(l *Lane) {
	if lanes := s.list(); !slices.Contains(lanes, l) {
		lanes = slices.DeleteFunc(slices.Clone(lanes), func(old *Lane) bool { return old.closed.Load() })
		s.lanes.Store(new(append(lanes, l)))
	}
}

// Poll serves each lane, unless another thread is at it.
func (s *Set) Poll() {
	for _, l := range s.list() {
		l.pollForCaller()
	}
}

// Post sends what the caller has just scheduled.
func (s *Set) Post() {
	for _, l := range s.list() {
		l.postForCaller()
	}
}

// WillPoll keeps the lanes' own threads away, as the caller will poll soon.
func (s *Set) WillPoll() {
	for _, l := range s.list() {
		raise(&l.posted)
	}
}

func (l *Lane) pollForCaller() {
	raise(&l.polled)
	if !l.workerIsActive() && l.mu.TryLock() {
		defer l.mu.Unlock()
		l.stepLocked()
	}
}

func (l *Lane) postForCaller() {
	raise(&l.posted)
	switch {
	case !l.ready.any.Load() || l.Err() != nil:
		return
	case !l.HasWorker():
		l.mu.Lock()
	case l.workerIsActive() || !l.mu.TryLock():
		return
	}
	defer l.mu.Unlock()
	if l.Err() == nil {
		l.PumpLocked()
	}
}

// raise spares the hot path a locked write when the flag is set already.
func raise(flag *atomic.Bool) {
	if !flag.Load() {
		flag.Store(true)
	}
}
