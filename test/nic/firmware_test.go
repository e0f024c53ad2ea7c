package nic

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

// whileHeld calls cause until the NIC holds the command, and then carry. Neither may wait for it.
func whileHeld(t *testing.T, n *softnic.NIC, command softnic.Command, cause, carry func()) {
	t.Helper()
	release := n.Hold(command)
	defer release()
	watchdog := time.AfterFunc(harness.Timeout, release)
	inprocess.Await(t, "a command to hold", func() bool {
		cause()
		return n.Held() > 0
	})
	carry()
	require.True(t, watchdog.Stop(), "a call waited for the firmware")
}

// attempt is a connection that the caller's thread is making.
type attempt struct{ send, recv *harness.LocalEnd }

func startAttempt(t testing.TB, p *inprocess.Plugin) attempt {
	handle := nccl.NewHandle()
	defer handle.Free()
	recv, err := harness.ListenLocal(p.Net, 1, handle)
	require.NoError(t, err)
	return attempt{harness.DialLocal(p.Net, 0, *handle), recv}
}

func (a attempt) advance(t testing.TB) (connected bool) {
	sends, err := a.send.Connect()
	require.NoError(t, err)
	receives, err := a.recv.Connect()
	require.NoError(t, err)
	return sends && receives
}

// repeat returns what sends the message a few times, and flushes it.
func repeat(l inprocess.Link, m *inprocess.Message) func() {
	return func() {
		for range 5 {
			m.Reset()
			l.Deliver(m)
			l.Flush(m)
		}
	}
}

func TestTrafficGoesOnWhileTheFirmwareHangs(t *testing.T) {
	for _, profile := range []softnic.Profile{softnic.MLX5RoCE, softnic.Ionic} {
		t.Run(profile.Name, func(t *testing.T) {
			onHost(t, softnic.Server(profile, 2), nil, func(h *softnic.Host) {
				p := load(t)
				busy := p.Link()
				carry := repeat(busy, newGPUMessage(t, busy, h, 50_000, byAddress))
				carry()
				for _, n := range h.NICs {
					for _, command := range []softnic.Command{softnic.MakePair, softnic.ToInit, softnic.QueryPort, softnic.ToRTR, softnic.ToRTS} {
						a := startAttempt(t, p)
						whileHeld(t, n, command, func() { a.advance(t) }, func() {
							carry()
							a.advance(t)
						})
						inprocess.Await(t, "the connection", func() bool { return a.advance(t) })
					}
					for _, command := range []softnic.Command{softnic.ToError, softnic.DestroyPair} {
						idle := p.Link()
						whileHeld(t, n, command, sync.OnceFunc(func() { require.NoError(t, idle.Send.Close()) }), carry)
					}
				}
			})
		})
	}
}

func TestTrafficGoesOnWhileMemoryIsRegistered(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		p := load(t)
		busy, other := p.Link(), p.Link()
		m, group := busy.NewMessage(50_000), other.NewMessage(8)
		carry := repeat(busy, m)
		carry()

		// A message with many grants needs a slot of a new size.
		var receives []nccl.Request
		whileHeld(t, h.NICs[1], softnic.RegisterHost, func() {
			for len(receives) < 4 {
				request, err := other.Recv.Irecv(slices.Repeat([]nccl.Buffer{group.Destination}, nccl.MaxGroup)...)
				require.NoError(t, err)
				receives = append(receives, request)
			}
			require.False(t, isDone(t, receives[0]))
		}, carry)
		var err error
		group.Sending, err = other.Send.Isend(group.Source)
		require.NoError(t, err)
		inprocess.Await(t, "a send to the first of them", func() bool { return isDone(t, group.Sending) })

		var registering sync.WaitGroup
		defer registering.Wait()
		whileHeld(t, h.NICs[0], softnic.RegisterHost, sync.OnceFunc(func() { registering.Go(func() { other.NewMessage(8) }) }), func() {
			carry()
			_, err := busy.Send.RegMr(m.Source.Data, nccl.PointerHost)
			assert.NoError(t, err, "memory that is registered already")
		})
	})
}

func TestTrafficGoesOnWhileAFailedFlushLoopIsReplaced(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		p, n := load(t), h.NICs[1]
		l := p.Link()
		m := newGPUMessage(t, l, h, 50_000, byAddress)
		deliver := func() {
			m.Reset()
			l.Deliver(m)
		}
		loop := where(n.Pairs(), func(p softnic.Pair) bool { return p.Loop })[0]
		whileHeld(t, n, softnic.DestroyPair, sync.OnceFunc(func() { n.FailPair(loop.Number, softnic.PairFatal) }), deliver)
		inprocess.Await(t, "the loop's end", func() bool { return len(n.Pairs()) == 1 })

		p.ExpectsWarnings = true // a flush that meets the loop's last moment takes a fence
		var flush nccl.Request
		flushed := func() bool {
			done, err := flush.Test(nil)
			require.NoError(t, err)
			return done
		}
		whileHeld(t, n, softnic.MakePair, func() {
			if !flush.Posted() {
				var err error
				flush, err = l.Recv.Iflush(m.Destination)
				require.NoError(t, err)
			}
		}, func() {})
		inprocess.Await(t, "the flush", flushed)
		deliver()
	})
}

func TestEachThreadThatConnectsHasItsOwnCompletionQueue(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		p := load(t)
		connectOnANewThread(p)
		one := h.NICs[0].Counters().QueuesMade
		connectOnANewThread(p)
		assert.Equal(t, 2*one, h.NICs[0].Counters().QueuesMade)

		h.NICs[0].Refuse(softnic.MakeQueue, unix.ENOMEM)
		connectOnANewThread(p)
		assert.Len(t, connections(h.NICs[0]), 6, "a thread shares a queue if it can have none")
	})
}

func TestThreadsShareACompletionQueueWhereTheDriverHasNoLocks(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.Ionic, 2), []string{"IONIC_LOCKFREE=all"}, func(h *softnic.Host) {
		p := load(t)
		connectOnANewThread(p)
		one := h.NICs[0].Counters().QueuesMade
		connectOnANewThread(p)
		assert.Equal(t, one, h.NICs[0].Counters().QueuesMade)
	})
}

func connectOnANewThread(p *inprocess.Plugin) {
	var thread sync.WaitGroup
	thread.Go(func() {
		runtime.LockOSThread() // which ends with the goroutine
		p.Link().Carry(8)
		p.Link().Carry(8)
	})
	thread.Wait()
}

// BenchmarkConnectingBesideTraffic shows how much 100 new connections slow a busy one, when each
// firmware command takes 300 us. As in NCCL, one thread makes them all, and another moves the data.
// The stranger is another copy of the library, and so shows what the machine's shared cores and caches cost.
func BenchmarkConnectingBesideTraffic(b *testing.B) {
	fabric := softnic.New(b, softnic.Server(softnic.MLX5, 2))
	library := os.Getenv(libraryVariable)
	if library == "" {
		library = harness.PlainLibrary(b)
	}
	harness.Isolated{Env: fabric.Hosts[0].Env(libraryVariable + "=" + library)}.Bench(b, func() {
		fabric.SplitLocks() // or else each post would wait for the software NICs' own lock, which commands take
		p, stranger := inprocess.Load(b, library), inprocess.LoadCopy(b, library)
		busy := p.Link()
		m := busy.NewMessage(8)
		fabric.Set(func(k *softnic.Knobs) {
			softnic.TakeNoTime(k)
			k.CommandTime = 300 * time.Microsecond
		})
		whileConnecting := func(p *inprocess.Plugin) float64 {
			var links []inprocess.Link
			took := timeMessages(b, busy, m, func() {
				for range 100 {
					links = append(links, p.Link())
				}
			})
			for _, l := range links {
				l.Close()
			}
			return took
		}
		figures := map[string][]float64{}
		for range 15 {
			quiet := timeMessages(b, busy, m, func() { time.Sleep(400 * time.Millisecond) })
			figures["ns-quiet"] = append(figures["ns-quiet"], quiet)
			for unit, connecting := range map[string]*inprocess.Plugin{"%-slower": p, "%-slower-beside-a-stranger": stranger} {
				figures[unit] = append(figures[unit], 100*(whileConnecting(connecting)/quiet-1))
			}
		}
		for unit, values := range figures {
			slices.Sort(values)
			b.ReportMetric(values[len(values)/2], unit)
		}
	})
}

// timeMessages returns the nanoseconds that a message takes on another thread, while this one does something else.
func timeMessages(b *testing.B, l inprocess.Link, m *inprocess.Message, meanwhile func()) float64 {
	var sending sync.WaitGroup
	var stop atomic.Bool
	var sendErr, recvErr error
	messages, began := 0, time.Now()
	sending.Go(func() {
		runtime.LockOSThread()
		for ; !stop.Load() && sendErr == nil && recvErr == nil; messages++ {
			for m.Reset(); (!m.Sent || !m.Received) && sendErr == nil && recvErr == nil; {
				l.Advance(m, &sendErr, &recvErr)
			}
		}
	})
	meanwhile()
	stop.Store(true)
	sending.Wait()
	require.NoError(b, errors.Join(sendErr, recvErr))
	return float64(time.Since(began).Nanoseconds()) / float64(messages)
}
