package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// isIdle fails if the rank spins while it gets no calls.
func (r *rank) isIdle() {
	r.t.Helper()
	const period = 500 * time.Millisecond
	time.Sleep(settling)
	before := r.usage().CPU
	time.Sleep(period)
	assert.Less(r.t, r.usage().CPU-before, period/5, "CPU time while idle")
}

func (r *rank) warnedOfDescriptors() {
	r.t.Helper()
	warning := r.warnedOnce("descriptors", fmt.Sprint("limit of ", descriptorLimit))
	assert.Regexp(r.t, `\d+ in use`, warning)
}

func TestF11FewDescriptorsAtInit(t *testing.T) {
	for _, spare := range []int{1, 2, 3, 4, 5, 6} {
		t.Run(fmt.Sprint(spare, " spare"), func(t *testing.T) {
			r := setup{spare: spare}.start(t)
			if len(r.devices) == 0 {
				r.warnedOfDescriptors()
				return
			}
			r.must(order{Verb: doRelease})
			exchange(t, r, r)
		})
	}
}

// awaitUsage returns the first usage that is as wanted, or the last when patience is over.
func (r *rank) awaitUsage(wanted func(usage) bool) usage {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if now := r.usage(); wanted(now) || time.Now().After(deadline) {
			return now
		}
	}
}

// holdsAtMost waits for closes that finish in the background.
func (r *rank) holdsAtMost(descriptors int) {
	r.t.Helper()
	now := r.awaitUsage(func(u usage) bool { return u.Descriptors <= descriptors })
	assert.LessOrEqual(r.t, now.Descriptors, descriptors, "open descriptors")
}

// holdsConnections waits for dials and closes in the background.
func (r *rank) holdsConnections(count int) {
	r.t.Helper()
	require.Equal(r.t, count, r.awaitUsage(func(u usage) bool { return u.Connections == count }).Connections, "TCP connections")
}

// warmUp is a first exchange between ranks withWorkers, after which they open no more lanes. A lane
// opens with its first path, and a large message may be through before its bulk paths are dialled.
func warmUp(t *testing.T, sender, receiver *rank) (send, recv *end) {
	t.Helper()
	const control, primary, bulk = 1, 1, 2
	send, recv = exchange(t, sender, receiver)
	sender.holdsConnections(control + primary + bulk)
	receiver.holdsConnections(control + primary + bulk)
	return send, recv
}

func TestF11NoDescriptorToListenWith(t *testing.T) {
	receiver := start(t)
	receiver.must(order{Verb: doExhaust})
	_, err := receiver.tryListen(0)
	require.Error(t, err)
	receiver.warnedOfDescriptors()

	receiver.must(order{Verb: doRelease})
	exchange(t, start(t), receiver)
}

// Each number of spare descriptors runs out at another point of the set-up.
func TestF11DescriptorsRunOutWhileConnecting(t *testing.T) {
	forEachRole(t, func(t *testing.T, role role) {
		for _, spare := range []int{0, 1, 2, 3, 5, 8, 13, 21} {
			t.Run(fmt.Sprint(spare, " spare"), func(t *testing.T) {
				recv := start(t, withWorkers).listen(0)
				send := start(t, withWorkers).dial(0, recv.handle)
				starved, peer := role.pick(send, recv)
				starved.must(order{Verb: doExhaust, Count: spare})

				if tryExchange(t, send, recv) == nil {
					require.NotZero(t, spare)
					assert.LessOrEqual(t, len(starved.takeWarnings()), 1, "at most a notice of fewer paths")
					assert.LessOrEqual(t, len(peer.takeWarnings()), 1, "at most a notice of fewer paths")
					return
				}
				// A sender that could not even dial has no way to tell its peer.
				for _, e := range []*end{starved, peer} {
					if e == starved || role == asReceiver {
						require.Error(t, e.nextFailure())
					}
				}
				starved.warnedOfDescriptors()
				assert.LessOrEqual(t, len(peer.takeWarnings()), 1)
				starved.isIdle()

				starved.must(order{Verb: doRelease})
				exchange(t, send.rank, recv.rank)
			})
		}
	})
}

// nextFailure is the error of a connection that is known to be broken.
func (e *end) nextFailure() error {
	e.t.Helper()
	if err := attempt(e.t, e.complete); err != nil {
		return err
	}
	return attempt(e.t, e.message(large))
}

func TestF11ThousandConnectionsLeakNothing(t *testing.T) {
	sender, receiver := start(t, withWorkers), start(t, withWorkers)
	send, recv := warmUp(t, sender, receiver)
	warm := map[*rank]usage{sender: sender.usage(), receiver: receiver.usage()}
	send.close()
	recv.close()

	for round := range 1000 {
		send, recv := connect(t, sender, receiver)
		size := small
		if round%10 == 0 {
			size = large / 8
		}
		succeed(t, send.message(size), recv.message(size))
		if round%2 == 0 {
			send, recv = recv, send
		}
		send.close()
		recv.close()
	}
	for r, before := range warm {
		r.holdsAtMost(before.Descriptors - before.Connections)
		// Go keeps every thread that a burst of system calls made. A leak would add 100 or more.
		const idleRuntimeThreads = 32
		assert.LessOrEqual(t, r.usage().Threads, before.Threads+idleRuntimeThreads)
	}
}
