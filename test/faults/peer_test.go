package faults

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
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

func (r role) pick(send, recv *end) (subject, peer *end) {
	if r == asSender {
		return send, recv
	}
	return recv, send
}

func forEachRole(t *testing.T, test func(t *testing.T, role role)) {
	t.Helper()
	for _, role := range []role{asSender, asReceiver} {
		t.Run(string(role), func(t *testing.T) { test(t, role) })
	}
}

// staysPending polls steps that can neither complete nor fail yet.
func staysPending(t *testing.T, period time.Duration, steps ...*step) {
	t.Helper()
	poll(period, steps...)
	for _, s := range steps {
		require.NoError(t, s.err)
		require.False(t, s.done)
	}
}

func TestF13ListenerKilledBeforeConnect(t *testing.T) {
	sender, recv := start(t), start(t).listen(0)
	recv.Kill()
	failWithin(t, promptly, nccl.RemoteError, sender.dial(0, recv.handle).complete)
	sender.warnedOnce("killed", "127.0.0.1")
}

func TestF13ListenerKilledDuringConnect(t *testing.T) {
	sender, recv := start(t), start(t).listen(0)
	recv.Stop()
	send := sender.dial(0, recv.handle)
	staysPending(t, settling, send.complete)
	recv.Kill()
	failWithin(t, promptly, nccl.RemoteError, send.complete)
	sender.warnedOnce("killed", "127.0.0.1")
}

func TestF13SenderKilledDuringConnect(t *testing.T) {
	sender, recv := start(t), start(t).listen(0)
	recv.Stop()
	staysPending(t, settling, sender.dial(0, recv.handle).complete)
	sender.Kill()
	recv.Resume()
	failWithin(t, promptly, nccl.RemoteError, recv.complete)
	recv.warnedOnce("killed", "127.0.0.1")
}

func TestF13PeerKilledWithRequestsPosted(t *testing.T) {
	forEachRole(t, func(t *testing.T, role role) {
		alpha, beta := twoHosts(t)
		sender, receiver := startOn(t, alpha, withWorkers), startOn(t, beta, withWorkers)
		used, victim := role.pick(exchange(t, sender, receiver))
		unused, _ := role.pick(connect(t, sender, receiver))
		waiting := []*step{used.message(large), unused.message(large)}
		staysPending(t, settling, waiting...)

		victimAddress := "10.0.0.1"
		if role == asSender {
			victimAddress = "10.0.0.2"
		}
		victim.Kill()
		failWithin(t, promptly, nccl.RemoteError, waiting...)
		used.warnedOnce("alpha", "beta", "eth0", victimAddress, "killed")
	})
}

func TestF13SenderKilledWhileASmallReceiveWaits(t *testing.T) {
	send, recv := connect(t, start(t), start(t))
	receiving := recv.message(small)
	staysPending(t, settling, receiving)
	send.Kill()
	failWithin(t, promptly, nccl.RemoteError, receiving)
	recv.warnedOnce("killed")
}

// stallMidMessage stops the peer with a message under way that cannot finish without it.
func stallMidMessage(t *testing.T, subject, peer *end) (ours, theirs *step) {
	t.Helper()
	ours, theirs = subject.message(beyondBuffers), peer.message(beyondBuffers)
	staysPending(t, settling, theirs)
	peer.Stop()
	staysPending(t, settling, ours)
	return ours, theirs
}

func TestF13PeerKilledMidMessage(t *testing.T) {
	forEachRole(t, func(t *testing.T, role role) {
		survivor, victim := role.pick(exchange(t, start(t, withWorkers), start(t, withWorkers)))
		stalled, _ := stallMidMessage(t, survivor, victim)
		victim.Kill()
		failWithin(t, promptly, nccl.RemoteError, stalled)
		survivor.warnedOnce("killed")
	})
}

const shortTimeout = time.Second

func startImpatient(t *testing.T) *rank {
	t.Helper()
	return start(t, withWorkers, "NCCL_WEFT_CONNECT_TIMEOUT="+shortTimeout.String())
}

func TestStoppedPeerIsNoError(t *testing.T) {
	forEachRole(t, func(t *testing.T, role role) {
		// This is the first large message, so its paths are dialled while the peer is stopped.
		subject, peer := role.pick(connect(t, startImpatient(t), startImpatient(t)))
		ours, theirs := stallMidMessage(t, subject, peer)
		staysPending(t, shortTimeout+promptly, ours)
		peer.Resume()
		succeed(t, ours, theirs)
		assert.LessOrEqual(t, len(subject.takeWarnings()), 1, "at most one notice of the wait")
	})
}

func TestListenerStoppedDuringConnectIsNoError(t *testing.T) {
	sender, recv := startImpatient(t), startImpatient(t).listen(0)
	recv.Stop()
	send := sender.dial(0, recv.handle)
	pollUntil(patience, func() bool { return len(sender.lines(nccl.LogWarn)) > 0 }, send.complete)
	staysPending(t, settling, send.complete)
	sender.warnedOnce("stopped")
	recv.Resume()
	require.NoError(t, tryExchange(t, send, recv))
}

func TestF14AbortWaitsForNobody(t *testing.T) {
	for _, fate := range []string{"killed", "stopped"} {
		t.Run(fate, func(t *testing.T) {
			forEachRole(t, func(t *testing.T, role role) {
				subject, peer := role.pick(exchange(t, start(t, withWorkers), start(t, withWorkers)))
				stallMidMessage(t, subject, peer)
				staysPending(t, 0, subject.message(large), subject.message(large))
				if fate == "killed" {
					peer.Kill()
				}
				began := time.Now()
				subject.close()
				assert.Less(t, time.Since(began), time.Second)

				// The buffers are unmapped now, so a late access to them would show.
				if fate == "stopped" {
					peer.Resume()
					time.Sleep(settling)
				}
				exchange(t, subject.rank, subject.rank)
				assert.LessOrEqual(t, len(subject.takeWarnings()), 1)
			})
		})
	}
}
