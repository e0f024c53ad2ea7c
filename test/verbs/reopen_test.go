package verbs

import (
	"errors"
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/ib"
	"weft/internal/log"
	"weft/internal/sys"
	"weft/test/internal/harness"
)

// pinnedMemory is what the kernel has pinned for this process.
func pinnedMemory(t *testing.T) string {
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	pinned := regexp.MustCompile(`VmPin:.*`).FindString(string(status))
	require.NotEmpty(t, pinned)
	return pinned
}

func TestLaneIsReplacedAfterItsCompletionQueueFails(t *testing.T) {
	for name, more := range map[string]string{"shared receive queue": "", "own receive queues": "no-shared-queues"} {
		t.Run(name, func(t *testing.T) {
			process{double: "queue-error=rxe0b " + more}.run(t, func() {
				backend, err := ib.Open(strictConfig(t))
				require.NoError(t, err)
				a, b := openEnd(t, backend.Rails[0]), openEnd(t, backend.Rails[1])
				target := b.region.Target()
				connectAndWrite := func() (sender, receiver transport.Path, loop transport.Loop) {
					const id = 1
					sender, receiver = newPaths(t, id, a, b)
					join(t, receiver, sender)
					join(t, sender, receiver)
					loop, err := b.Lane.(transport.Flusher).NewLoop(id + 1)
					require.NoError(t, err)
					fill(a.memory)
					clear(b.counts[:])
					require.NoError(t, errors.Join(sender.Send(1, a.memory[:64], a.region),
						sender.Write(2, a.memory, a.region, target, 0), sender.(transport.Submitter).Submit()))
					await(t, "a message and a piece", func() bool {
						b.poll(t, id)
						return b.counts[transport.Received] == 1 && b.counts[transport.Landed] == 1
					})
					require.Equal(t, a.memory, b.memory)
					return sender, receiver, loop
				}
				sender, receiver, loop := connectAndWrite()
				pinned := pinnedMemory(t)

				change(t, "ip address add 10.99.0.1/32 dev rail0b", "ip address del 10.99.0.1/32 dev rail0b")
				await(t, "the lane to fail", func() bool {
					_, err := b.Poll(b.events[:])
					return err != nil
				})
				assert.NoError(t, errors.Join(sender.Close(), receiver.Close(), loop.Close()), "a destroyed queue pair is a fence")
				require.NoError(t, b.Close())
				b.Lane, err = backend.Rails[1].OpenLane()
				require.NoError(t, err)

				sender, receiver, loop = connectAndWrite()
				assert.Equal(t, pinned, pinnedMemory(t))
				require.NoError(t, errors.Join(sender.Close(), receiver.Close(), loop.Close()))
			})
		})
	}
}

// breakQueue fails the completion queue of rxe0b, and returns once the lane has closed.
func breakQueue(t *testing.T) {
	change(t, "ip address add 10.99.0.1/32 dev rail0b", "ip address del 10.99.0.1/32 dev rail0b")
	await(t, "the failed queue's end", func() bool { return len(peekCalls().like("rxe0b broken queue closed")) > 0 })
}

func TestCommSurvivesACompletionQueueError(t *testing.T) {
	process{double: "queue-error=rxe0b"}.run(t, func() {
		p := load(t)
		p.expectsWarnings = true
		l := p.connect()
		m := l.newMessage(64 << 10)
		l.carry(8, 64<<10)
		var err error
		m.receiving, err = l.recv.Irecv(m.destination)
		require.NoError(t, err)
		breakQueue(t)
		l.deliver(m)
		p.connect().carry(8, 64<<10)
		warnings := p.takeWarnings()
		assert.NotEmpty(t, harness.Containing(warnings, "the completion queue of rxe0b failed"))
		assert.Empty(t, harness.Containing(warnings, "could not be fenced"))
	})
}

func TestNewCommsWorkAfterACompletionQueueErrorWithoutFailover(t *testing.T) {
	process{double: "queue-error=rxe0b", env: []string{noFailover}}.run(t, func() {
		p := load(t)
		p.expectsWarnings = true
		l := p.connect()
		m := l.newMessage(64 << 10)
		l.carry(8)
		breakQueue(t)
		_, recvErr := l.try(m)
		require.Error(t, recvErr)
		assert.NotEmpty(t, harness.Containing(p.takeWarnings(), "the completion queue of rxe0b failed"))
		p.connect().carry(8, 64<<10)
	})
}

func TestPortIsNotLeftDownWhenEventsCannotBeRead(t *testing.T) {
	process{double: "nothing", env: []string{"NCCL_IB_HCA=rxe0b"}}.run(t, func() {
		var warnings atomic.Int32
		c := strictConfig(t)
		c.Log = func(_ log.Level, line string) {
			if t.Log(line); len(harness.Containing([]string{line}, "events cannot be read")) > 0 {
				warnings.Inc()
			}
		}
		backend, err := ib.Open(c)
		require.NoError(t, err)
		up := atomic.NewBool(true)
		backend.Rails[0].(transport.LinkWatcher).WatchLink(up.Store)
		openEnd(t, backend.Rails[0])
		awaitLink := func(want bool, why string) { await(t, why, func() bool { return up.Load() == want }) }

		change(t, "ip link set rail0b down", "ip link set rail0b up")
		awaitLink(false, "the port's event")
		setDouble(t, "unreadable-events")
		shell(t, "ip link set rail0b up")
		awaitLink(true, "a query in place of the lost event")
		shell(t, "ip link set rail0b down")
		awaitLink(false, "the next query")
		setDouble(t, "unreadable-events unreadable-port")
		awaitLink(true, "a port of unknown state to count as up")
		setDouble(t, "nothing")
		awaitLink(false, "the port's state to be known again")
		shell(t, "ip link set rail0b up")
		awaitLink(true, "events to be read again")
		assert.EqualValues(t, 1, warnings.Load())
	})
}

// openEnd opens a lane on the rail. The end's last lane and the rail close with the test.
func openEnd(t *testing.T, rail transport.Rail) *end {
	e := &end{}
	var err error
	e.memory, err = sys.Map(4096)
	require.NoError(t, err)
	e.region, err = rail.Register(transport.Memory{Bytes: e.memory, Writable: true})
	require.NoError(t, err)
	e.Lane, err = rail.OpenLane()
	require.NoError(t, err)
	t.Cleanup(func() {
		rail.Halt()
		assert.NoError(t, e.Close())
		assert.NoError(t, rail.Close(), "the kernel refuses this while anything is left")
	})
	return e
}
