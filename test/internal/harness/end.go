package harness

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

// End is one end of a connection in a rank.
type End struct {
	*Rank
	Handle nccl.Handle
	// Setup is connect or accept.
	Setup *Step
	id    int
}

// Step is a plugin call that is repeated until it is done or fails.
type Step struct {
	Done    bool
	Err     error
	rank    *Rank
	request request
}

// TryListen returns the plugin's error, if listen fails.
func (r *Rank) TryListen(device int) (*End, error) {
	r.t.Helper()
	answer, err := r.call(request{Op: opListen, Device: device})
	return r.newEnd(answer.ID, answer.Handle, opAccept), err
}

// ListenIntoReadOnlyHandle returns the error of a listen that cannot write its handle.
func (r *Rank) ListenIntoReadOnlyHandle() error {
	_, err := r.call(request{Op: opListen, ReadOnly: true})
	return err
}

// Listen returns a receiving end.
func (r *Rank) Listen(device int) *End {
	r.t.Helper()
	e, err := r.TryListen(device)
	require.NoError(r.t, err)
	return e
}

// Dial returns a sending end. The first call of connect comes with the first poll of its Setup.
func (r *Rank) Dial(device int, handle nccl.Handle) *End {
	r.t.Helper()
	return r.newEnd(r.must(request{Op: opDial, Device: device, Handle: handle}).ID, handle, opConnect)
}

func (r *Rank) newEnd(id int, handle nccl.Handle, setup op) *End {
	return &End{r, handle, &Step{rank: r, request: request{Op: setup, End: id}}, id}
}

// Message registers a buffer, and returns the step that sends or receives it. The receiver verifies the data.
func (e *End) Message(size int) *Step {
	e.t.Helper()
	answer, err := e.call(request{Op: opRegister, End: e.id, Count: size})
	return &Step{rank: e.Rank, request: request{Op: opAdvance, End: e.id, Message: answer.ID}, Err: err}
}

// Unmap takes away the memory of a message.
func (e *End) Unmap(message *Step) {
	e.must(request{Op: opUnmap, End: e.id, Message: message.request.Message})
}

// Close follows NCCL's abort: deregister, free the buffers, close.
func (e *End) Close() {
	e.t.Helper()
	e.must(request{Op: opClose, End: e.id})
}

// PollUntil polls the unfinished steps in turn, at least once. It reports whether
// they all finished, or enough said so, within the limit.
func PollUntil(limit time.Duration, enough func() bool, steps ...*Step) bool {
	began := time.Now()
	for {
		pending := false
		for _, s := range steps {
			if !s.Done && s.Err == nil {
				var answer reply
				answer, s.Err = s.rank.call(s.request)
				s.Done = answer.Done
			}
			pending = pending || !s.Done && s.Err == nil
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

// Poll reports whether all steps are done or have failed within the limit.
func Poll(limit time.Duration, steps ...*Step) (finished bool) {
	return PollUntil(limit, func() bool { return false }, steps...)
}

// Attempt polls until all steps are done or one fails.
func Attempt(t testing.TB, steps ...*Step) (err error) {
	t.Helper()
	failed := func() bool {
		for _, s := range steps {
			if s.Err != nil {
				err = s.Err
			}
		}
		return err != nil
	}
	require.True(t, PollUntil(max(Timeout, steps[0].rank.Timeout), failed, steps...), "%s neither completes nor fails", steps[0].request.Op)
	failed()
	return err
}

// Succeed requires that all steps complete.
func Succeed(t testing.TB, steps ...*Step) {
	t.Helper()
	require.NoError(t, Attempt(t, steps...))
}

// FailWithin requires that every step ends in the given result.
func FailWithin(t testing.TB, limit time.Duration, want nccl.Result, steps ...*Step) {
	t.Helper()
	inTime := Poll(limit, steps...)
	for i, s := range steps {
		require.ErrorIs(t, s.Err, want, "step %d (%s, done: %v) within %v", i, s.request.Op, s.Done, limit)
	}
	require.True(t, inTime, "the error took longer than %v", limit)
}

// StaysPending polls steps that can neither complete nor fail yet. With no period it polls once, which posts a message.
func StaysPending(t testing.TB, period time.Duration, steps ...*Step) {
	t.Helper()
	Poll(period, steps...)
	for _, s := range steps {
		require.NoError(t, s.Err)
		require.False(t, s.Done)
	}
}

// Connect makes a connection on device 0.
func Connect(t testing.TB, sender, receiver *Rank) (send, recv *End) {
	t.Helper()
	recv = receiver.Listen(0)
	send = sender.Dial(0, recv.Handle)
	Succeed(t, send.Setup, recv.Setup)
	return send, recv
}

// Transfer moves one message of each size.
func Transfer(t testing.TB, send, recv *End, sizes ...int) {
	t.Helper()
	for _, size := range sizes {
		Succeed(t, send.Message(size), recv.Message(size))
	}
}
