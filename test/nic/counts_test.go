package nic

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

// stepsInFlight is how many messages NCCL keeps in flight on a comm.
const stepsInFlight = 8

func isDone(t *testing.T, request nccl.Request) bool {
	done, err := request.Test(nil)
	require.NoError(t, err)
	return done
}

// exchange posts the receives, has their grants sent, and then posts the sends.
func exchange(t *testing.T, l inprocess.Link, m *inprocess.Message, atOnce int) {
	var requests []nccl.Request
	post := func(request nccl.Request, err error) {
		require.NoError(t, err)
		requests = append(requests, request)
	}
	for range atOnce {
		post(l.Recv.Irecv(m.Destination))
	}
	require.False(t, isDone(t, requests[0]))
	for range atOnce {
		post(l.Send.Isend(m.Source))
	}
	for deadline := time.Now().Add(inprocess.Timeout); len(requests) > 0; {
		requests = slices.DeleteFunc(requests, func(r nccl.Request) bool { return isDone(t, r) })
		require.True(t, time.Now().Before(deadline), "%d requests hang", len(requests))
	}
}

// countWork returns what the NICs did, less the most that the plugin's timers can have added:
// every 125 ms a late acknowledgement, a probe and its answer.
func countWork(h *softnic.Host, work func()) softnic.Counters {
	before, start := h.Counters(), time.Now()
	work()
	counted, ticks := h.Counters().Since(before), int(time.Since(start)/(125*time.Millisecond))+1
	counted.Doorbells -= 3 * ticks
	counted.Completions -= 3 * ticks
	return counted
}

// NCCL's own transport takes 2 doorbells and 2 completions for each message.
func TestDoorbellsAndCompletionsOfAMessage(t *testing.T) {
	const messages = 1024
	for name, spec := range map[string]softnic.HostSpec{
		"mlx5": softnic.Server(softnic.MLX5, 2), "irdma": softnic.Server(softnic.IRDMA, 2), "no GPU": softnic.WithoutGPUs(softnic.BnxtRE, 2),
	} {
		t.Run(name, func(t *testing.T) {
			onHost(t, spec, nil, func(h *softnic.Host) {
				for _, n := range h.NICs {
					n.Set(softnic.TakeNoTime)
				}
				l := load(t).Link()
				for _, size := range []int{8, 128 << 10, 1 << 20, 8 << 20} {
					m := l.NewMessage(size)
					run := func(atOnce int) softnic.Counters {
						exchange(t, l, m, atOnce)
						return countWork(h, func() {
							for range messages / atOnce {
								exchange(t, l, m, atOnce)
							}
						})
					}
					lone, loaded := run(1), run(stepsInFlight)
					assert.LessOrEqual(t, lone.Doorbells, 2*messages, "%d B", size)
					// As in NCCL, the queue that sends the grants needs a completion now and then.
					assert.LessOrEqual(t, lone.Completions, 3*messages+messages/64, "%d B", size)
					assert.Less(t, loaded.Doorbells, 2*messages, "%d B", size)
					assert.Less(t, loaded.Completions, 2*messages, "%d B", size)
					t.Logf("%d B: %.2f doorbells and %.2f completions under load", size, float64(loaded.Doorbells)/messages, float64(loaded.Completions)/messages)
				}
			})
		})
	}
}

func TestAMessageTouchesGPUMemoryAsOftenAsNCCLs(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		l := load(t).Link()
		for _, size := range []int{8, 4 << 10, 512 << 10, 8 << 20} {
			m := newGPUMessage(t, l, h, size, byAddress)
			counted := countWork(h, func() {
				l.Deliver(m)
				l.Flush(m)
			})
			// The second read is the flush.
			assert.Equal(t, [3]int{2, 1, 1}, [3]int{counted.GPUReads, counted.GPUWrites, counted.GPUFlushes}, "%d B", size)
		}
	})
}

// A lane's thread arms its queue each time that it has been woken and goes back to sleep.
func TestTheFirstCallAfterAPausePostsByItself(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		const pause = 30 * time.Millisecond
		l := load(t).Link()
		m := l.NewMessage(8)
		// On a busy machine the thread may not be asleep yet.
		inprocess.Await(t, "a grant that wakes no thread", func() bool {
			m.Reset()
			time.Sleep(pause)
			before := h.NICs[1].Counters()
			var err error
			m.Receiving, err = l.Recv.Irecv(m.Destination)
			require.NoError(t, err)
			posted := h.NICs[1].Counters().Since(before).Doorbells == 1
			time.Sleep(pause)
			woken := h.NICs[1].Counters().Since(before).Arms > 0
			l.Deliver(m)
			return posted && !woken
		})
	})
}
