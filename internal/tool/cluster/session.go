package cluster

// What the leader and a member say to each other. The leader gives an order and the member answers it.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.uber.org/atomic"

	"weft/internal/tool/bench"
	"weft/internal/tool/child"
)

const (
	maxMessage = 256 << 10
	// Both ends send an empty message this often, so that each can tell a host that hangs from one that is at work.
	heartbeat = 500 * time.Millisecond
)

type step string

const (
	stepInspect step = "inspect"
	stepOpen    step = "open"
	stepRun     step = "run"
	stepFinish  step = "finish"
)

// order comes from the network, so it names no file, program or setting. A NIC is an index into the member's own list.
type order struct {
	Step step `json:"step"`
	// With open.
	NIC   int  `json:"nic,omitzero"`
	Trace bool `json:"trace,omitzero"`
	// With run. Handle is what the other end answered to open.
	Rank   int    `json:"rank,omitzero"`
	Handle []byte `json:"handle,omitzero"`
	// With finish. Blame is the worst that was found of this host.
	Failed bool   `json:"failed,omitzero"`
	Blame  string `json:"blame,omitzero"`
}

type answer struct {
	// Error says that the host could not do as ordered.
	Error string `json:"error,omitzero"`
	// Stopped comes unasked, from a member that ends because it was told to.
	Stopped bool `json:"stopped,omitzero"`
	// GaveUp comes unasked too, from one that has heard nothing of the leader.
	GaveUp    bool              `json:"gave_up,omitzero"`
	Inventory inventory         `json:"inventory,omitzero"`
	Handle    []byte            `json:"handle,omitzero"`
	Result    bench.TrialResult `json:"result,omitzero"`
}

var (
	errSilent = errors.New("gave no answer")
	errGaveUp = errors.New("gave up waiting for the leader")
)

// session is one end of a connection, which receives In and sends Out.
type session[In, Out order | answer] struct {
	link  child.Link
	inbox chan In
	// unanswered counts this end's heartbeats since it last heard the other. A clock would run on while a job is suspended.
	unanswered atomic.Int64
	// alive ends with a cause that reads as the predicate of a sentence about the other end.
	alive context.Context
	end   context.CancelCauseFunc
}

// newSession gives up on an end that is silent, and leaves it lastWords unless those are nil.
func newSession[In, Out order | answer](ctx context.Context, link child.Link, silence time.Duration, lastWords *Out) *session[In, Out] {
	s := &session[In, Out]{link: link, inbox: make(chan In, 1)}
	s.alive, s.end = context.WithCancelCause(ctx)
	context.AfterFunc(s.alive, func() { _ = link.Close() })
	go s.read()
	go s.beat(silence, lastWords)
	return s
}

func (s *session[In, Out]) read() {
	for s.alive.Err() == nil {
		message, err := child.Receive[*In](s.alive, s.link, 0)
		if s.unanswered.Store(0); err != nil {
			s.end(err)
		} else if message != nil {
			select {
			case s.inbox <- *message:
			case <-s.alive.Done():
			}
		}
	}
}

func (s *session[In, Out]) beat(silence time.Duration, lastWords *Out) {
	for s.alive.Err() == nil {
		if s.unanswered.Inc() > int64(silence/heartbeat)+1 {
			_ = child.Send(s.link, lastWords)
			s.end(fmt.Errorf("%w within %v", errSilent, silence))
			return
		}
		_ = child.Send[*Out](s.link, nil) // the reader sees what is wrong with the connection
		time.Sleep(heartbeat)
	}
}

func (s *session[In, Out]) send(message Out) {
	_ = child.Send(s.link, message) // the reader sees what is wrong with the connection
}

// receive waits for as long as ctx lasts and the other end lives.
func (s *session[In, Out]) receive(ctx context.Context) (message In, err error) {
	select {
	case <-ctx.Done():
		return message, context.Cause(ctx)
	case message = <-s.inbox:
	case <-s.alive.Done():
		if len(s.inbox) == 0 {
			return message, context.Cause(s.alive)
		}
		message = <-s.inbox
	}
	return message, nil
}
