package nic

// C serves a comm's plain messages, until anything else happens to the comm.

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/ib/verbs"
	"weft/internal/monitor"
	"weft/internal/tool/nccl"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func isFast(r softnic.Request) bool { return verbs.WorkID(r.ID)&verbs.FastID != 0 }

// takeFast counts the NIC's latest requests that fast paths have posted, and the others.
func takeFast(n *softnic.NIC) (fast, others int) {
	requests := n.TakeRequests()
	fast = len(where(requests, isFast))
	return fast, len(requests) - fast
}

// goFast returns once a message has taken the fast path at both ends. The next timer stops it.
func goFast(t *testing.T, h *softnic.Host, l inprocess.Link, m *inprocess.Message) {
	t.Helper()
	inprocess.Await(t, "both fast paths", func() bool {
		takeFast(h.NICs[0])
		takeFast(h.NICs[1])
		l.Deliver(m)
		m.Reset()
		return slices.ContainsFunc(h.NICs[0].TakeRequests(), isFast) && slices.ContainsFunc(h.NICs[1].TakeRequests(), isFast)
	})
}

// keepStopping registers memory from another thread, as NCCL may at any time. That stops a fast path.
func keepStopping(t *testing.T, l inprocess.Link) (end func()) {
	memory, err := nccl.Alloc(8)
	require.NoError(t, err)
	ended := make(chan struct{})
	var stopping sync.WaitGroup
	stopping.Go(func() {
		for {
			select {
			case <-ended:
				return
			case <-time.After(rand.N(500 * time.Microsecond)):
			}
			comm := []*nccl.Comm{&l.Send.Comm, &l.Recv.Comm}[rand.IntN(2)]
			region, err := comm.RegMr(memory.Bytes(), nccl.PointerHost)
			assert.NoError(t, errors.Join(err, comm.DeregMr(region)))
		}
	})
	return func() {
		close(ended)
		stopping.Wait()
	}
}

func TestNoStopOfAFastPathChangesAByte(t *testing.T) {
	for seed, profile := range softnic.Profiles {
		t.Run(profile.Name, func(t *testing.T) {
			onHost(t, softnic.WithoutGPUs(profile, 2), nil, func(h *softnic.Host) {
				l := load(t).Link()
				b := newBursts(t, l, uint64(seed), 80<<10)
				defer keepStopping(t, l)()
				var fast, others [2]int
				inprocess.Await(t, "both kinds of request at both ends", func() bool {
					b.carry(500)
					for i, n := range h.NICs {
						f, o := takeFast(n)
						fast[i], others[i] = fast[i]+f, others[i]+o
					}
					return min(fast[0], fast[1]) > 500 && min(others[0], others[1]) > 20
				})
				assert.Zero(t, h.Counters().Strays+h.Counters().NotReady)
			})
		})
	}
}

// Its count of requests has 16 bits in an ID, and grants have 8 for a name.
func TestAFastPathOutlastsItsCounts(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		for _, n := range h.NICs {
			n.Set(softnic.TakeNoTime)
		}
		b := newBursts(t, load(t).Link(), 1, 64)
		for posted := 0; posted < 1<<16+1000; {
			b.carry(2000)
			fast, _ := takeFast(h.NICs[0])
			posted += fast
			require.Less(t, b.sender.next, 1<<20, "few messages take the fast path")
		}
	})
}

// Each fault strikes the sender, and then the receiver.
func TestAFaultUnderAFastPathLosesNothing(t *testing.T) {
	for nth := range 2 * len(faults) {
		f, profile := faults[nth%len(faults)], softnic.Profiles[nth%len(softnic.Profiles)]
		t.Run(fmt.Sprint(nth, " ", f.name, " on ", profile.Name), func(t *testing.T) {
			onHost(t, softnic.WithoutGPUs(profile, 4), []string{quickRetries, "NCCL_WEFT_STDERR=0"}, func(h *softnic.Host) {
				p, struck := load(t), h.NICs[nth/len(faults)]
				p.ExpectsWarnings = true
				b := newBursts(t, p.Link(), uint64(nth), 20<<10)
				inprocess.Await(t, "a busy fast path", func() bool {
					b.carry(50)
					takeFast(struck)
					b.begin()
					fast, others := takeFast(struck)
					return fast > 0 && others == 0
				})
				defer f.inject(struck)()
				b.carry(300)
				assert.Zero(t, h.Counters().Strays)
			})
		})
	}
}

func TestAFastPathLeavesLongMessagesAndOtherTagsToTheEngine(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		l := load(t).Link()
		const longestPiece = 8 << 20
		small := l.NewMessage(8)
		for _, size := range []int{longestPiece - 1, longestPiece, longestPiece + 1} {
			m := l.NewMessage(size)
			goFast(t, h, l, small)
			l.Deliver(m)
		}
		goFast(t, h, l, small)
		small.Source.Tag, small.Destination.Tag = 7, 7
		l.Deliver(small)
		l.PostGroup(8, 0, 4096).Deliver()
	})
}

func TestAFastPathHidesNoMisuse(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), []string{"NCCL_WEFT_STDERR=0"}, func(h *softnic.Host) {
		p := load(t)
		p.ExpectsWarnings = true
		for words, misuse := range map[string]func(inprocess.Link, *inprocess.Message) error{
			"is larger than its receive": func(l inprocess.Link, m *inprocess.Message) error {
				m.Destination.Data = m.Destination.Data[:100]
				err, _ := l.Try(m)
				assert.NotEqual(t, m.SourceView[100:], m.DestinationView[100:])
				return err
			},
			"lies outside": func(l inprocess.Link, m *inprocess.Message) error {
				_, err := l.Recv.Irecv(nccl.Buffer{Data: m.Source.Data, Region: m.Destination.Region})
				return err
			},
			"no memory handle of this connection": func(l inprocess.Link, m *inprocess.Message) error {
				_, err := l.Send.Isend(nccl.Buffer{Data: m.Source.Data, Region: m.Destination.Region})
				return err
			},
			"was done before": func(l inprocess.Link, m *inprocess.Message) error {
				l.Deliver(m)
				_, err := m.Receiving.Test(nil)
				return err
			},
			"deregistered while a request used it": func(l inprocess.Link, m *inprocess.Message) error {
				l.PostReceive(m)
				require.NoError(t, l.Recv.DeregMr(m.Destination.Region))
				_, err := m.Receiving.Test(nil)
				return err
			},
		} {
			l := p.Link()
			m := l.NewMessage(4096)
			goFast(t, h, l, m)
			require.Error(t, misuse(l, m), words)
			assert.NotEmpty(t, p.Warnings(words), words)
		}
	})
}

func TestACompletionThatComesTwiceFailsAFastPathsComm(t *testing.T) {
	for name, end := range map[string]int{"the sender's": 0, "the receiver's": 1} {
		t.Run(name, func(t *testing.T) {
			onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), []string{"NCCL_WEFT_STDERR=0"}, func(h *softnic.Host) {
				p := load(t)
				p.ExpectsWarnings = true
				l := p.Link()
				m := l.NewMessage(4096)
				goFast(t, h, l, m)
				h.NICs[end].Set(func(k *softnic.Knobs) { k.RepeatsWrites = true })
				inprocess.Await(t, "an error", func() bool {
					m.Reset()
					return errors.Join(l.Try(m)) != nil
				})
				assert.NotEmpty(t, p.Warnings("unknown or came twice"))
			})
		})
	}
}

func TestWhatAFastPathCarriesIsCountedAndTimed(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		const size, speed = 100_000, 200e6
		h.NICs[0].Set(func(k *softnic.Knobs) { k.BytesPerSecond = speed })
		l := load(t).Link()
		m, sent, start := l.NewMessage(size), uint64(0), time.Now()
		inprocess.Await(t, "messages by the fast path", func() bool {
			m.Reset()
			exchange(t, l, m, stepsInFlight)
			sent += stepsInFlight * size
			fast, others := takeFast(h.NICs[0])
			return sent > 100*size && fast > others
		})
		took := time.Since(start)
		time.Sleep(100 * time.Millisecond) // which is no time in delivery
		all, err := monitor.Gather()
		require.NoError(t, err)
		own := where(all, func(s monitor.Snapshot) bool { return s.Process.PID == os.Getpid() })[0]
		assert.Equal(t, [2]uint64{sent, sent}, [2]uint64{own.Flows[0].Sent, own.Flows[1].Received})
		require.Len(t, own.Links, 1)
		assert.Equal(t, sent, own.Links[0].Total.Bytes)
		assert.GreaterOrEqual(t, own.Links[0].Total.Busy, 0.9*float64(sent)/speed)
		assert.LessOrEqual(t, own.Links[0].Total.Busy, took.Seconds()+0.05)
	})
}

func TestAFlushCoversWhatAFastPathHasReceived(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		l := load(t).Link()
		inHost, onGPU := l.NewMessage(8), newGPUMessage(t, l, h, 4096, byAddress)
		goFast(t, h, l, inHost)
		l.Deliver(onGPU)
		require.True(t, l.Flush(onGPU))
		assert.Equal(t, 1, h.Counters().GPUFlushes)
		onGPU.Reset()
		goFast(t, h, l, onGPU)
	})
}

func TestOneEndMayDoWithoutItsFastPath(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		with := load(t)
		without := loadNode(t, "NCCL_WEFT_FAST_PATH=0")
		for _, l := range []inprocess.Link{with.LinkDevices(0, without, 1), without.LinkDevices(1, with, 0)} {
			b := newBursts(t, l, 1, 20<<10)
			takeFast(h.NICs[0])
			inprocess.Await(t, "a fast path", func() bool {
				b.carry(300)
				return slices.ContainsFunc(h.NICs[0].TakeRequests(), isFast)
			})
			assert.False(t, slices.ContainsFunc(h.NICs[1].TakeRequests(), isFast))
		}
	})
}
