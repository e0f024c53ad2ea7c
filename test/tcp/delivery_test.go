package tcp

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

func TestOneCommsEndDisturbsNoOther(t *testing.T) {
	withAndWithoutWorkers(t, func(t *testing.T, workers string) {
		spec := harness.RankSpec{Env: []string{workers}}
		j := harness.JobSpec{A: spec, B: spec}.Start(t)
		// Each way and from each end, with nothing under way, with sends that wait, and in the middle of messages.
		for round := range 12 {
			sender, receiver := j.Ranks()[round%2], j.Ranks()[1-round%2]
			send, recv := harness.Connect(t, sender, receiver)
			harness.Transfer(t, send, recv, small, copied)
			for _, e := range []*harness.End{send, recv}[:round/4] {
				harness.Poll(0, e.Message(small), e.Message(copied), e.Message(large), e.Message(small))
			}
			first, second := send, recv
			if round/2%2 == 1 {
				first, second = recv, send
			}
			first.Close()
			j.AwaitTraffic()
			second.Close()
		}
		j.AwaitTraffic()
		for _, r := range j.Ranks() {
			assert.Empty(t, r.Warnings(), "a recovery would hide the disturbance")
		}
	})
}

func TestADoneSendArrivesLongAfterItsSenderHasGone(t *testing.T) {
	t.Parallel()
	sizes := slices.Repeat([]int{copied, small, 1, small + 1000}, 4)
	for name, leave := range map[string]func(*harness.End){
		"closed": (*harness.End).Close,
		"exited": (*harness.End).Exit,
		"killed": func(send *harness.End) {
			time.Sleep(settling) // what is still in the process dies with it
			send.Kill()
		},
	} {
		t.Run(name, func(t *testing.T) {
			withAndWithoutWorkers(t, func(t *testing.T, workers string) {
				send, recv := harness.Connect(t, start(t, workers), start(t, workers))
				for _, size := range sizes {
					harness.Succeed(t, send.Message(size))
				}
				leave(send)
				time.Sleep(2 * time.Second)
				for nth, size := range sizes {
					require.NoError(t, harness.Attempt(t, recv.Message(size)), "message %d", nth)
				}
				assert.Empty(t, recv.TakeWarnings())

				harness.FailWithin(t, harness.Timeout, nccl.RemoteError, recv.Message(small))
				recv.WarnedOnce()
			})
		})
	}
}

// The sockets fill up and stay unread for longer than any of the clocks that watch a link.
func TestALateReceiverIsNoFault(t *testing.T) {
	withAndWithoutWorkers(t, func(t *testing.T, workers string) {
		env := []string{workers, "NCCL_WEFT_STALL_TIMEOUT=2", "NCCL_WEFT_OUTAGE_TIMEOUT=2"}
		send, recv := harness.Connect(t, start(t, env...), start(t, env...))
		harness.Succeed(t, send.Message(copied))
		steps := []*harness.Step{send.Message(4 * large), send.Message(large)}
		harness.StaysPending(t, 5*time.Second, steps...)
		harness.Succeed(t, append(steps, recv.Message(copied), recv.Message(4*large), recv.Message(large))...)
		assert.Empty(t, slices.Concat(send.TakeWarnings(), recv.TakeWarnings()))
	})
}

// NCCL has eight sends in flight. If each waited for its acknowledgement, a round trip would carry no more.
func TestSendsOnALongLinkWaitForNoAcknowledgement(t *testing.T) {
	withAndWithoutWorkers(t, func(t *testing.T, workers string) {
		const size, count = 128 << 10, 64
		alpha, beta := harness.TwoHosts(t, 0)
		alpha.JoinWithDelay(beta, "eth0", "10.0.0.1/24", "10.0.0.2/24", 10*time.Millisecond)
		send, recv := harness.Connect(t, startOn(t, alpha, workers), startOn(t, beta, workers))
		// No receive is posted, so none of these is acknowledged.
		for range count {
			harness.Succeed(t, send.Message(size))
		}
		for range count {
			harness.Succeed(t, recv.Message(size))
		}
	})
}
