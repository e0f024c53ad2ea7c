package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

const (
	// promptly is the time within which a dead peer must be an error.
	promptly = 2 * time.Second
	// settling lets what has been posted reach the peer.
	settling = 200 * time.Millisecond
	// beyondBuffers is more than the kernel takes for a peer that does not read.
	beyondBuffers = 32 << 20
)

type role string

const (
	asSender   role = "sender"
	asReceiver role = "receiver"
)

func (r role) pick(send, recv *harness.End) (subject, peer *harness.End) {
	if r == asSender {
		return send, recv
	}
	return recv, send
}

func forEachRole(t *testing.T, test func(t *testing.T, role role)) {
	t.Helper()
	for _, role := range []role{asSender, asReceiver} {
		t.Run(string(role), func(t *testing.T) {
			t.Parallel()
			test(t, role)
		})
	}
}

func TestListenerKilledBeforeConnect(t *testing.T) {
	t.Parallel()
	sender, recv := start(t), start(t).Listen(0)
	recv.Kill()
	harness.FailWithin(t, promptly, nccl.RemoteError, sender.Dial(0, recv.Handle).Setup)
	sender.WarnedOnce("killed", "127.0.0.1")
}

func TestListenerKilledDuringConnect(t *testing.T) {
	t.Parallel()
	sender, recv := start(t), start(t).Listen(0)
	recv.Stop()
	send := sender.Dial(0, recv.Handle)
	harness.StaysPending(t, settling, send.Setup)
	recv.Kill()
	harness.FailWithin(t, promptly, nccl.RemoteError, send.Setup)
	sender.WarnedOnce("killed", "127.0.0.1")
}

func TestSenderKilledDuringConnect(t *testing.T) {
	t.Parallel()
	sender, recv := start(t), start(t).Listen(0)
	recv.Stop()
	harness.StaysPending(t, settling, sender.Dial(0, recv.Handle).Setup)
	sender.Kill()
	recv.Resume()
	harness.FailWithin(t, promptly, nccl.RemoteError, recv.Setup)
	recv.WarnedOnce("killed", "127.0.0.1")
}

func TestPeerKilledWithRequestsPosted(t *testing.T) {
	t.Parallel()
	forEachRole(t, func(t *testing.T, role role) {
		alpha, beta := harness.TwoHosts(t, 1)
		sender, receiver := startOn(t, alpha, withWorkers), startOn(t, beta, withWorkers)
		used, victim := role.pick(exchange(t, sender, receiver))
		unused, _ := role.pick(harness.Connect(t, sender, receiver))
		waiting := []*harness.Step{used.Message(large), unused.Message(large)}
		harness.StaysPending(t, settling, waiting...)

		victimAddress := "10.0.0.1"
		if role == asSender {
			victimAddress = "10.0.0.2"
		}
		victim.Kill()
		harness.FailWithin(t, promptly, nccl.RemoteError, waiting...)
		used.WarnedOnce("alpha", "beta", "eth0", victimAddress, "killed")
	})
}

func TestSenderKilledWhileASmallReceiveWaits(t *testing.T) {
	t.Parallel()
	send, recv := harness.Connect(t, start(t), start(t))
	receiving := recv.Message(small)
	harness.StaysPending(t, settling, receiving)
	send.Kill()
	harness.FailWithin(t, promptly, nccl.RemoteError, receiving)
	recv.WarnedOnce("killed")
}

// stallMidMessage stops the peer with a message under way that cannot finish without it.
func stallMidMessage(t *testing.T, subject, peer *harness.End) (ours, theirs *harness.Step) {
	t.Helper()
	ours, theirs = subject.Message(beyondBuffers), peer.Message(beyondBuffers)
	harness.StaysPending(t, settling, theirs)
	peer.Stop()
	harness.StaysPending(t, settling, ours)
	return ours, theirs
}

func TestPeerKilledMidMessage(t *testing.T) {
	t.Parallel()
	forEachRole(t, func(t *testing.T, role role) {
		survivor, victim := role.pick(exchange(t, start(t, withWorkers), start(t, withWorkers)))
		stalled, _ := stallMidMessage(t, survivor, victim)
		victim.Kill()
		harness.FailWithin(t, promptly, nccl.RemoteError, stalled)
		survivor.WarnedOnce("killed")
	})
}

const shortTimeout = time.Second

func startWithShortTimeout(t *testing.T) *harness.Rank {
	t.Helper()
	return start(t, withWorkers, "NCCL_WEFT_CONNECT_TIMEOUT="+shortTimeout.String())
}

func TestStoppedPeerIsNoError(t *testing.T) {
	t.Parallel()
	forEachRole(t, func(t *testing.T, role role) {
		// This is the first large message, so its paths are dialled while the peer is stopped.
		subject, peer := role.pick(harness.Connect(t, startWithShortTimeout(t), startWithShortTimeout(t)))
		ours, theirs := stallMidMessage(t, subject, peer)
		harness.StaysPending(t, shortTimeout+promptly, ours)
		peer.Resume()
		harness.Succeed(t, ours, theirs)
		assert.LessOrEqual(t, len(subject.TakeWarnings()), 1, "at most one notice of the wait")
	})
}

func TestListenerStoppedDuringConnectIsNoError(t *testing.T) {
	t.Parallel()
	sender, recv := startWithShortTimeout(t), startWithShortTimeout(t).Listen(0)
	recv.Stop()
	send := sender.Dial(0, recv.Handle)
	harness.PollUntil(harness.Timeout, func() bool { return len(sender.Lines(nccl.LogWarn)) > 0 }, send.Setup)
	harness.StaysPending(t, settling, send.Setup)
	sender.WarnedOnce("stopped")
	recv.Resume()
	require.NoError(t, tryExchange(t, send, recv))
}

func TestAbortWaitsForNobody(t *testing.T) {
	t.Parallel()
	for _, peerState := range []string{"killed", "stopped"} {
		t.Run(peerState, func(t *testing.T) {
			forEachRole(t, func(t *testing.T, role role) {
				subject, peer := role.pick(exchange(t, start(t, withWorkers), start(t, withWorkers)))
				stallMidMessage(t, subject, peer)
				harness.StaysPending(t, 0, subject.Message(large), subject.Message(large))
				if peerState == "killed" {
					peer.Kill()
				}
				began := time.Now()
				subject.Close()
				assert.Less(t, time.Since(began), time.Second)

				// The buffers are unmapped now, so a late access to them would show.
				if peerState == "stopped" {
					peer.Resume()
					time.Sleep(settling)
				}
				exchange(t, subject.Rank, subject.Rank)
				assert.LessOrEqual(t, len(subject.TakeWarnings()), 1)
			})
		})
	}
}
