package poll

// Most of NCCL's calls find nothing, and entering Go costs more than finding that
// out. So C may read these signs itself, and call only when one of them shows work.

import (
	"slices"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/sys"
)

// Signs shows whether Set.Poll has anything to do. Its fields never change.
type Signs struct {
	// Changed is set when the signs are out of date.
	Changed *atomic.Bool
	// Lanes is empty if only a Poll can tell.
	Lanes []LaneSigns

	of []*Lane
}

// LaneSigns shows whether one lane needs a Poll.
type LaneSigns struct {
	// Scheduled is set while a connection has something to post.
	Scheduled *atomic.Bool
	// Polled is cleared when the lane's thread wants to know whether callers still poll.
	Polled *atomic.Bool
	Peek   *sys.Peek
}

// DescribeTo lets a fast path stand in for the lane's callers.
func (l *Lane) DescribeTo(spec *transport.FastSpec) {
	spec.Polled, spec.Scheduled, spec.Asleep = &l.polled, &l.ready.any, &l.asleep
}

// HasSigns is false while no set can have any.
func (t *Threads) HasSigns() bool { return t.peeks.Load() }

// Change sends whoever reads the set's signs to Go.
func (s *Set) Change() { s.changed.Store(true) }

// Signs returns the same value for as long as that is up to date.
func (s *Set) Signs() *Signs {
	isClosed := func(l *Lane) bool { return l.closed.Load() }
	if s.signs != nil && !s.changed.Load() && !slices.ContainsFunc(s.signs.of, isClosed) {
		return s.signs
	}
	s.changed.Store(false)
	s.signs = &Signs{Changed: &s.changed, of: slices.DeleteFunc(slices.Clone(s.served.list()), isClosed)}
	for _, l := range s.signs.of {
		peeker, peeks := l.backend.(transport.Peeker)
		if !peeks || peeker.Peek() == nil {
			s.signs.Lanes = nil
			break
		}
		s.signs.Lanes = append(s.signs.Lanes, LaneSigns{&l.ready.any, &l.polled, peeker.Peek()})
	}
	return s.signs
}
