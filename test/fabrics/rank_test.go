package fabrics

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/log"
	"weft/internal/sys"
	"weft/plugin"
)

const (
	kib, mib = 1 << 10, 1 << 20
	timeout  = 90 * time.Second
)

// rank is the plugin in this process, where a test can count its goroutines and
// the race detector sees it.
type rank struct {
	*plugin.Plugin
	t *testing.T

	mu    sync.Mutex
	lines map[log.Level][]string
}

func startRank(t *testing.T) *rank {
	r := &rank{t: t, lines: map[log.Level][]string{}}
	r.Plugin = plugin.New(func(level log.Level, line string) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.lines[level] = append(r.lines[level], line)
	})
	r.Init()
	t.Cleanup(func() {
		r.Exit()
		t.Logf("%s\n%s", r.logged(log.Info), r.logged(log.Warn))
	})
	return r
}

func (r *rank) logged(level log.Level) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.lines[level], "\n")
}

// until repeats a step, and leaves the core to other ranks in between.
func (r *rank) until(what string, done func() bool) {
	pause := unix.NsecToTimespec(20_000)
	for deadline := time.Now().Add(timeout); !done(); {
		if time.Now().After(deadline) {
			r.t.Fatalf("hang: no %s in %v", what, timeout)
		}
		_ = unix.Nanosleep(&pause, nil)
	}
}

func (r *rank) allocate(size int) []byte {
	memory, err := sys.Map(size)
	require.NoError(r.t, err)
	return memory
}

// end is a comm with one registration.
type end struct {
	*rank
	comm   plugin.CommID
	buffer plugin.BufferID
}

func (r *rank) listen() (plugin.ListenerID, plugin.Handle) {
	var handle plugin.Handle
	listener, err := r.Listen(0, 0, &handle)
	require.NoError(r.t, err)
	return listener, handle
}

// join makes a send comm for each handle, and a receive comm for each listener.
func (r *rank) join(handles []plugin.Handle, listeners []plugin.ListenerID) (senders, receivers []end) {
	senders, receivers = slices.Repeat([]end{{rank: r}}, len(handles)), slices.Repeat([]end{{rank: r}}, len(listeners))
	r.until("connection", func() bool {
		var err error
		for i := range senders {
			if senders[i].comm == 0 {
				senders[i].comm, err = r.Connect(0, transport.NoTrafficClass, 0, &handles[i])
				require.NoError(r.t, err)
			}
		}
		for i := range receivers {
			if receivers[i].comm == 0 {
				receivers[i].comm, err = r.Accept(listeners[i])
				require.NoError(r.t, err)
			}
		}
		return !slices.ContainsFunc(slices.Concat(senders, receivers), func(e end) bool { return e.comm == 0 })
	})
	for _, listener := range listeners {
		r.CloseListener(listener)
	}
	return senders, receivers
}

// loopBack connects the rank to itself.
func (r *rank) loopBack() (sender, receiver *end) {
	listener, handle := r.listen()
	senders, receivers := r.join([]plugin.Handle{handle}, []plugin.ListenerID{listener})
	return &senders[0], &receivers[0]
}

func (e *end) register(memory []byte) { e.registerAs(memory, plugin.HostMemory, nil) }

func (e *end) registerAs(memory []byte, kind plugin.PointerType, dmaBuf *transport.DMABuf) {
	var err error
	e.buffer, err = e.Register(e.comm, memory, kind, dmaBuf)
	require.NoError(e.t, err)
}

func (e *end) close() {
	require.NoError(e.t, e.Deregister(e.buffer))
	require.NoError(e.t, e.CloseComm(e.comm))
}

func (e *end) send(data []byte) plugin.RequestID {
	return e.offer(func() (plugin.RequestID, error) { return e.Send(e.comm, data, 0, e.buffer) })
}

func (e *end) receive(into []byte) plugin.RequestID {
	return e.offer(func() (plugin.RequestID, error) {
		return e.Receive(e.comm, []endpoint.Posting{e.Posting(into, 0, e.buffer)})
	})
}

func (r *rank) offer(post func() (plugin.RequestID, error)) (request plugin.RequestID) {
	r.until("room for a request", func() bool {
		var err error
		request, err = post()
		require.NoError(r.t, err)
		return request != 0
	})
	return request
}

// await tests requests until all are done, or one fails.
func (r *rank) await(requests ...plugin.RequestID) (failure error) {
	var sizes [plugin.MaxGroup]int32
	r.until("completion", func() bool {
		requests = slices.DeleteFunc(requests, func(request plugin.RequestID) bool {
			_, done, err := r.Test(request, &sizes)
			if err != nil {
				failure = err
			}
			return done
		})
		return len(requests) == 0 || failure != nil
	})
	return failure
}

// fillNoise writes bytes that are the same in every process, and nowhere repeat.
//
//go:norace
func fillNoise(memory []byte) {
	state := uint64(1)
	for i := range memory {
		state = state*6364136223846793005 + 1442695040888963407
		memory[i] = byte(state >> 56)
	}
}
