package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

// assertIdle fails if the rank spins while it gets no calls.
func assertIdle(t *testing.T, r *harness.Rank) {
	t.Helper()
	const period = 500 * time.Millisecond
	time.Sleep(settling)
	before := r.Usage().CPU
	time.Sleep(period)
	assert.Less(t, r.Usage().CPU-before, period/5, "CPU time while idle")
}

func warnedOfDescriptors(t *testing.T, r *harness.Rank) {
	t.Helper()
	warning := r.WarnedOnce("descriptors", fmt.Sprint("limit of ", harness.DescriptorLimit))
	assert.Regexp(t, `\d+ in use`, warning)
}

func TestInitWithFewDescriptorsWorksOrNamesTheLimit(t *testing.T) {
	t.Parallel()
	for _, spare := range []int{1, 2, 3, 4, 5, 6} {
		t.Run(fmt.Sprint(spare, " spare"), func(t *testing.T) {
			r := harness.RankSpec{}.Spawn(t)
			r.ExhaustDescriptors(spare)
			r.Init()
			if len(r.Devices) == 0 {
				warnedOfDescriptors(t, r)
				return
			}
			r.ReleaseDescriptors()
			exchange(t, r, r)
		})
	}
}

// holdsAtMost waits for closes that finish in the background.
func holdsAtMost(t *testing.T, r *harness.Rank, descriptors int) {
	t.Helper()
	now := r.AwaitUsage(func(u harness.Usage) bool { return u.Descriptors <= descriptors })
	assert.LessOrEqual(t, now.Descriptors, descriptors, "open descriptors")
}

// warmUp is a first exchange between ranks withWorkers, after which they open no more lanes. A lane
// opens with its first path, and a large message may be through before its bulk paths are dialled.
func warmUp(t *testing.T, sender, receiver *harness.Rank) (send, recv *harness.End) {
	t.Helper()
	const control, primary, bulk = 1, 1, 2
	send, recv = exchange(t, sender, receiver)
	sender.HoldsConnections(control + primary + bulk)
	receiver.HoldsConnections(control + primary + bulk)
	return send, recv
}

func TestListenWithNoDescriptorFailsAndLaterWorks(t *testing.T) {
	t.Parallel()
	receiver := start(t)
	receiver.ExhaustDescriptors(0)
	_, err := receiver.TryListen(0)
	require.Error(t, err)
	warnedOfDescriptors(t, receiver)

	receiver.ReleaseDescriptors()
	exchange(t, start(t), receiver)
}

// Each number of spare descriptors runs out at another point of the set-up.
func TestDescriptorsRunOutWhileConnecting(t *testing.T) {
	t.Parallel()
	forEachRole(t, func(t *testing.T, role role) {
		for _, spare := range []int{0, 1, 2, 3, 5, 8, 13, 21} {
			t.Run(fmt.Sprint(spare, " spare"), func(t *testing.T) {
				recv := start(t, withWorkers).Listen(0)
				send := start(t, withWorkers).Dial(0, recv.Handle)
				starved, peer := role.pick(send, recv)
				starved.ExhaustDescriptors(spare)

				if tryExchange(t, send, recv) == nil {
					require.NotZero(t, spare)
					assert.LessOrEqual(t, len(starved.TakeWarnings()), 1, "at most a notice of fewer paths")
					assert.LessOrEqual(t, len(peer.TakeWarnings()), 1, "at most a notice of fewer paths")
					return
				}
				// A sender that could not even dial has no way to tell its peer.
				for _, e := range []*harness.End{starved, peer} {
					if e == starved || role == asReceiver {
						require.Error(t, nextFailure(t, e))
					}
				}
				warnedOfDescriptors(t, starved.Rank)
				assert.LessOrEqual(t, len(peer.TakeWarnings()), 1)
				assertIdle(t, starved.Rank)

				starved.ReleaseDescriptors()
				exchange(t, send.Rank, recv.Rank)
			})
		}
	})
}

// On tcp the same is an error, which test/tcp checks.
func TestLibfabricWithNoDescriptorForBulkPathsSaysThatItIsSlower(t *testing.T) {
	t.Parallel()
	env := []string{harness.OFI.Setting(), withWorkers}
	send, recv := harness.Connect(t, start(t, env...), start(t, env...))
	send.ExhaustDescriptors(0)
	harness.Await(t, harness.Timeout, "a warning", func() bool {
		harness.Transfer(t, send, recv, large)
		return len(send.Warnings()) > 0
	})
	send.WarnedOnce("large messages will be slower", "descriptors")
}

// nextFailure is the error of a connection that is known to be broken.
func nextFailure(t *testing.T, e *harness.End) error {
	t.Helper()
	if err := harness.Attempt(t, e.Setup); err != nil {
		return err
	}
	return harness.Attempt(t, e.Message(large))
}

func TestThousandConnectionsLeakNothing(t *testing.T) {
	t.Parallel()
	sender, receiver := start(t, withWorkers), start(t, withWorkers)
	send, recv := warmUp(t, sender, receiver)
	warm := map[*harness.Rank]harness.Usage{sender: sender.Usage(), receiver: receiver.Usage()}
	send.Close()
	recv.Close()

	for round := range 1000 {
		send, recv := harness.Connect(t, sender, receiver)
		size := small
		if round%10 == 0 {
			size = large / 8
		}
		harness.Transfer(t, send, recv, size)
		if round%2 == 0 {
			send, recv = recv, send
		}
		send.Close()
		recv.Close()
	}
	for r, before := range warm {
		holdsAtMost(t, r, before.Descriptors-before.Connections)
		// Go keeps every thread that a burst of system calls made. A leak would add 100 or more.
		const idleRuntimeThreads = 32
		assert.LessOrEqual(t, r.Usage().Threads, before.Threads+idleRuntimeThreads)
	}
}
