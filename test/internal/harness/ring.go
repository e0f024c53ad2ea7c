package harness

import (
	"cmp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// RingSpec describes traffic like that of NCCL's ring. A rank passes a message on only once it has
// received an earlier one, and has few buffers, so one slow link holds back all.
type RingSpec struct {
	// Size is that of each message, and Messages is how many make a collective.
	Size, Messages int
	// Work precedes each collective. Meanwhile the rank posts nothing.
	Work time.Duration
}

// Ring is ranks that keep such traffic going by themselves, each to the next.
type Ring []*Rank

// Start connects the ranks on device 0, and waits for a first collective. They are killed when the test ends.
func (s RingSpec) Start(t testing.TB, ranks ...*Rank) Ring {
	t.Helper()
	// Each rank would take the exit of its neighbour for a fault.
	t.Cleanup(func() {
		for _, r := range ranks {
			r.Stop()
		}
		for _, r := range ranks {
			r.Kill()
		}
	})
	start := func(e *End) *End {
		e.SetRing(s)
		e.must(request{Op: opStream, End: e.id, Count: s.Size, PollEvery: time.Millisecond})
		return e
	}
	for i, r := range ranks {
		start(r.Dial(0, start(ranks[(i+1)%len(ranks)].Listen(0)).Handle))
	}
	Await(t, jobTimeout, "a first collective", func() bool { return Ring(ranks).Done() >= s.Messages })
	return ranks
}

// SetRing changes one rank's work. The other fields must stay as they were at the start.
func (r *Rank) SetRing(s RingSpec) { r.must(request{Op: opRing, Ring: s}) }

// Done returns how many messages every rank has received. No call may have failed.
func (ring Ring) Done() int {
	for _, r := range ring {
		r.must(request{Op: opReport})
		require.Zero(r.t, cmp.Or(r.Sending.Failure, r.Receiving.Failure), r.Name)
	}
	done := ring[0].Receiving.Done
	for _, r := range ring {
		done = min(done, r.Receiving.Done)
	}
	return done
}

// relay is a rank's place in a ring. The zero value leaves its streams to themselves.
type relay struct {
	RingSpec
	end     int // of the present collective
	resumes time.Time
}

// pace says how far the streams may post.
func (r *relay) pace(sending, receiving *stream) {
	if r.Size == 0 {
		return
	}
	for _, s := range []*stream{sending, receiving} {
		if s != nil {
			s.isPaced = true
		}
	}
	if sending == nil || receiving == nil {
		return
	}
	if min(sending.Done, receiving.Done) == r.end {
		r.end, r.resumes = r.end+r.Messages, time.Now().Add(r.Work)
	}
	// NCCL sends a chunk as two slices, and has buffers for four.
	const slices, buffers = 2, 4
	if time.Now().After(r.resumes) {
		sending.upTo = min(r.end, receiving.Done+slices, sending.Done+buffers)
		receiving.upTo = min(r.end, sending.posted-slices+buffers)
	}
}
