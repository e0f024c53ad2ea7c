package poll

// NCCL's thread serves a comm's lanes itself, unless a worker is at it. So a
// small message need not wait for a worker to wake up, or to get its core back.

import (
	"slices"

	"go.uber.org/atomic"
)

// pollsPerHelp keeps the look at the workers out of most calls.
const pollsPerHelp = 64

// Set holds the lanes that one comm's callers serve. The zero value is empty. Calls
// to Add, AddWorker and Remove must not overlap each other. Nor must the others.
type Set struct {
	served, workers laneList
	changed         atomic.Bool

	// These are the caller's.
	polls     int
	attending []*Lane
	signs     *Signs
}

type laneList struct{ lanes atomic.Pointer[[]*Lane] }

func (l *laneList) list() []*Lane {
	if lanes := l.lanes.Load(); lanes != nil {
		return *lanes
	}
	return nil
}

func (l *laneList) add(lane *Lane) {
	if lanes := l.list(); !slices.Contains(lanes, lane) {
		lanes = slices.DeleteFunc(slices.Clone(lanes), func(old *Lane) bool { return old.closed.Load() })
		l.lanes.Store(new(append(lanes, lane)))
	}
}

// Remove leaves l to its own thread, or to other comms' callers.
func (s *Set) Remove(l *Lane) {
	s.served.lanes.Store(new(slices.DeleteFunc(slices.Clone(s.served.list()), func(old *Lane) bool { return old == l })))
	s.Change()
}

// Add has the callers serve l.
func (s *Set) Add(l *Lane) {
	s.served.add(l)
	s.Change()
}

// AddWorker has a caller that keeps waiting serve l while its worker gets no core.
func (s *Set) AddWorker(l *Lane) { s.workers.add(l) }

// Len counts the lanes that each Poll serves.
func (s *Set) Len() int { return len(s.served.list()) }

// Attend precedes a caller's scheduling, which then wakes no thread to do what the caller
// will. Post, WillPoll or Poll must follow.
func (s *Set) Attend() {
	for _, l := range s.served.list() {
		if l.offloads && l.asleep.Load() {
			l.attended.Store(true)
			s.attending = append(s.attending, l)
		}
	}
}

// leave hands the threads what is still scheduled, by this caller or by anyone meanwhile.
func (s *Set) leave() {
	for _, l := range s.attending {
		if l.attended.Store(false); l.ready.any.Load() {
			l.wakeUnlessAttended()
		}
	}
	s.attending = s.attending[:0]
}

// Poll serves each lane, unless another thread is at it.
func (s *Set) Poll() {
	for _, l := range s.served.list() {
		l.pollForCaller()
	}
	if len(s.attending) > 0 {
		s.leave()
	}
	if s.polls++; s.polls%pollsPerHelp == 0 {
		for _, l := range s.workers.list() {
			l.pollForCaller()
		}
	}
}

// Post sends what the caller has just scheduled.
func (s *Set) Post() {
	for _, l := range s.served.list() {
		l.postForCaller()
	}
	if len(s.attending) > 0 {
		s.leave()
	}
}

// WillPoll keeps the lanes' own threads away, as the caller will poll soon. A thread
// that sleeps would not step in if the caller did not, so then it posts instead.
func (s *Set) WillPoll() {
	if len(s.attending) > 0 {
		s.Post()
		return
	}
	for _, l := range s.served.list() {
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
