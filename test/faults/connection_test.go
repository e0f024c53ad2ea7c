package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/internal/wire"
)

// One size for each way that a message travels.
const (
	small = 8
	large = 4 << 20
)

// withWorkers gives large messages paths of their own, however few cores the machine has.
const withWorkers = "NCCL_WEFT_WORKERS=2"

// end is one end of a connection in a rank.
type end struct {
	*rank
	id       int
	handle   nccl.Handle
	complete *step // connect or accept
}

// step is a call that is repeated until it is done or fails.
type step struct {
	rank  *rank
	order order
	done  bool
	err   error
}

func (r *rank) tryListen(device int) (*end, error) {
	r.t.Helper()
	answer, err := r.call(order{Verb: doListen, Device: device})
	return &end{r, answer.ID, answer.Handle, &step{rank: r, order: order{Verb: doAccept, End: answer.ID}}}, err
}

func (r *rank) listen(device int) *end {
	r.t.Helper()
	e, err := r.tryListen(device)
	require.NoError(r.t, err)
	return e
}

// dial hands the rank a handle; the first connect comes with the first poll.
func (r *rank) dial(device int, handle nccl.Handle) *end {
	r.t.Helper()
	id := r.must(order{Verb: doTake, Handle: handle}).ID
	return &end{r, id, handle, &step{rank: r, order: order{Verb: doConnect, End: id, Device: device}}}
}

func (e *end) decodedHandle() wire.Handle {
	e.t.Helper()
	handle, err := wire.DecodeHandle((*[wire.HandleSize]byte)(&e.handle))
	require.NoError(e.t, err)
	return handle
}

// message registers a buffer and returns the step that sends or receives it.
func (e *end) message(size int) *step {
	e.t.Helper()
	answer, err := e.call(order{Verb: doRegister, End: e.id, Count: size})
	return &step{rank: e.rank, order: order{Verb: doAdvance, End: e.id, Message: answer.ID}, err: err}
}

func (e *end) close() {
	e.t.Helper()
	e.must(order{Verb: doClose, End: e.id})
}

// pollUntil polls the unfinished steps in turn. It reports whether they all
// finished, or enough said so, within the limit.
func pollUntil(limit time.Duration, enough func() bool, steps ...*step) bool {
	began := time.Now()
	for {
		pending := false
		for _, s := range steps {
			if !s.done && s.err == nil {
				var answer reply
				answer, s.err = s.rank.call(s.order)
				s.done = answer.Done
			}
			pending = pending || !s.done && s.err == nil
		}
		waited := time.Since(began)
		if finished := !pending || enough(); finished || waited > limit {
			return finished && waited <= limit
		}
		if waited > 5*time.Millisecond {
			time.Sleep(time.Millisecond)
		}
	}
}

func poll(limit time.Duration, steps ...*step) (finished bool) {
	return pollUntil(limit, func() bool { return false }, steps...)
}

// attempt polls until all steps are done or one fails.
func attempt(t *testing.T, steps ...*step) (err error) {
	t.Helper()
	failed := func() bool {
		for _, s := range steps {
			if s.err != nil {
				err = s.err
			}
		}
		return err != nil
	}
	require.True(t, pollUntil(patience, failed, steps...), "%s neither completes nor fails", steps[0].order.Verb)
	failed()
	return err
}

func succeed(t *testing.T, steps ...*step) {
	t.Helper()
	require.NoError(t, attempt(t, steps...))
}

// failWithin requires that every step ends in the given result.
func failWithin(t *testing.T, limit time.Duration, want nccl.Result, steps ...*step) {
	t.Helper()
	inTime := poll(limit, steps...)
	for i, s := range steps {
		require.ErrorIs(t, s.err, want, "step %d (%s, done: %v) within %v", i, s.order.Verb, s.done, limit)
	}
	require.True(t, inTime, "the error took longer than %v", limit)
}

func connect(t *testing.T, sender, receiver *rank) (send, recv *end) {
	t.Helper()
	recv = receiver.listen(0)
	send = sender.dial(0, recv.handle)
	succeed(t, send.complete, recv.complete)
	return send, recv
}

// tryExchange finishes connecting and moves a verified message of each size.
func tryExchange(t *testing.T, send, recv *end) error {
	t.Helper()
	err := attempt(t, send.complete, recv.complete)
	for _, size := range []int{small, large} {
		if err == nil {
			err = attempt(t, send.message(size), recv.message(size))
		}
	}
	return err
}

// exchange proves that one rank can send to another on device 0, and leaves the connection open.
func exchange(t *testing.T, sender, receiver *rank) (send, recv *end) {
	t.Helper()
	send, recv = connect(t, sender, receiver)
	require.NoError(t, tryExchange(t, send, recv))
	return send, recv
}
