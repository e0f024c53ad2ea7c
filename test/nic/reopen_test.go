package nic

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/ib"
	"weft/internal/log"
	"weft/internal/sys"
	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func TestLaneIsReplacedAfterItsCompletionQueueFails(t *testing.T) {
	for name, profile := range map[string]softnic.Profile{"shared receive queue": softnic.MLX5, "own receive queues": softnic.Ionic} {
		t.Run(name, func(t *testing.T) {
			onHost(t, softnic.WithoutGPUs(profile, 2), nil, func(h *softnic.Host) {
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
					inprocess.Fill(a.memory)
					clear(b.counts[:])
					require.NoError(t, errors.Join(sender.Send(1, a.memory[:64], a.region),
						sender.Write(2, a.memory, a.region, target, 0), sender.(transport.Submitter).Submit()))
					inprocess.Await(t, "a message and a piece", func() bool {
						b.poll(t, id)
						return b.counts[transport.Received] == 1 && b.counts[transport.Landed] == 1
					})
					require.Equal(t, a.memory, b.memory)
					return sender, receiver, loop
				}
				sender, receiver, loop := connectAndWrite()
				pinned := h.NICs[1].Regions()

				h.NICs[1].BreakQueues()
				inprocess.Await(t, "the lane to fail", func() bool {
					_, err := b.Poll(b.events[:])
					return err != nil
				})
				assert.NoError(t, errors.Join(sender.Close(), receiver.Close(), loop.Close()), "a destroyed queue pair is a fence")
				require.NoError(t, b.Close())
				b.Lane, err = backend.Rails[1].OpenLane()
				require.NoError(t, err)

				sender, receiver, loop = connectAndWrite()
				assert.ElementsMatch(t, pinned, h.NICs[1].Regions())
				require.NoError(t, errors.Join(sender.Close(), receiver.Close(), loop.Close()))
			})
		})
	}
}

// breakQueue fails the NIC's completion queue, and returns once the lane has closed.
func breakQueue(t *testing.T, n *softnic.NIC) {
	before := n.Counters()
	n.BreakQueues()
	inprocess.Await(t, "the failed queue's end", func() bool { return n.Counters().Since(before).QueuesDestroyed > 0 })
}

func TestCommSurvivesACompletionQueueError(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		p := load(t)
		p.ExpectsWarnings = true
		l := p.Link()
		m := l.NewMessage(64 << 10)
		l.Carry(8, 64<<10)
		l.PostReceive(m)
		breakQueue(t, h.NICs[1])
		l.Deliver(m)
		p.Link().Carry(8, 64<<10)
		warnings := p.TakeWarnings()
		assert.NotEmpty(t, harness.Containing(warnings, "the completion queue of mlx5_1 failed"))
		assert.Empty(t, harness.Containing(warnings, "could not be fenced"))
	})
}

func TestNewCommsWorkAfterACompletionQueueErrorWithoutFailover(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), []string{noFailover}, func(h *softnic.Host) {
		p := load(t)
		p.ExpectsWarnings = true
		l := p.Link()
		m := l.NewMessage(64 << 10)
		l.Carry(8)
		breakQueue(t, h.NICs[1])
		_, recvErr := l.Try(m)
		require.Error(t, recvErr)
		assert.NotEmpty(t, harness.Containing(p.TakeWarnings(), "the completion queue of mlx5_1 failed"))
		p.Link().Carry(8, 64<<10)
	})
}

func TestPortIsNotLeftDownWhenEventsCannotBeRead(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 1), nil, func(h *softnic.Host) {
		nic, port := h.NICs[0], h.NICs[0].Ports[0]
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
		awaitLink := func(want bool, why string) { inprocess.Await(t, why, func() bool { return up.Load() == want }) }

		port.Down()
		awaitLink(false, "the port's event")
		nic.Refuse(softnic.ReadEvent, unix.EIO)
		port.Up()
		awaitLink(true, "a query in place of the lost event")
		port.Down()
		awaitLink(false, "the next query")
		nic.Refuse(softnic.QueryPort, unix.EIO)
		awaitLink(true, "a port of unknown state to count as up")
		nic.Allow(softnic.ReadEvent)
		nic.Allow(softnic.QueryPort)
		awaitLink(false, "the port's state to be known again")
		port.Up()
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
		assert.NoError(t, rail.Close(), "a driver refuses this while anything is left")
	})
	return e
}
