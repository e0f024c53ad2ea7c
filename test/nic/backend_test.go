package nic

// These tests reach beneath the plugin, for what NCCL's calls cannot show.

import (
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/ib"
	"weft/internal/config"
	"weft/internal/log"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func strictConfig(t *testing.T) ib.Config {
	settings, _, err := config.Load(os.LookupEnv)
	require.NoError(t, err)
	return ib.Config{
		Settings: settings, Host: "alpha", Guard: func(err error) { t.Error(err) },
		Log: func(level log.Level, line string) { assert.Equal(t, log.Info, level, line) },
	}
}

// end is a lane with one registered buffer.
type end struct {
	transport.Lane
	memory []byte
	region transport.Region
	events [8]transport.Event
	counts [transport.Landed + 1]int
}

func openEnds(t *testing.T) (ends []*end) {
	backend, err := ib.Open(strictConfig(t))
	require.NoError(t, err)
	for _, rail := range backend.Rails {
		ends = append(ends, openEnd(t, rail))
	}
	return ends
}

// poll counts the events of one path. It must not allocate.
func (e *end) poll(t *testing.T, id transport.PathID) {
	count, err := e.Poll(e.events[:])
	if err != nil {
		t.Fatal(err)
	}
	for _, event := range e.events[:count] {
		if event.Path == id {
			e.counts[event.Kind]++
		}
	}
}

func newPaths(t *testing.T, id transport.PathID, from, to *end) (sender, receiver transport.Path) {
	sender, err := from.NewPath(transport.PathSpec{ID: id, Dials: true})
	require.NoError(t, err)
	receiver, err = to.NewPath(transport.PathSpec{ID: id})
	require.NoError(t, err)
	return sender, receiver
}

func join(t *testing.T, path, other transport.Path) {
	require.NoError(t, path.(transport.Preparer).Prepare(other.Offer()))
	require.NoError(t, path.Connect(other.Offer()))
}

func TestPathsReuseALaneAllocateNothingAndCloseCleanly(t *testing.T) {
	onHost(t, onNetworks(softnic.WithoutGPUs(softnic.MLX5RoCE, 3), 0, 0, 1), nil, func(*softnic.Host) {
		ends := openEnds(t)
		a, b, unreachable := ends[0], ends[1], ends[2]

		// Paths are closed with full queues, using up the lane's slots several times over.
		for id := transport.PathID(1); id <= 12; id++ {
			sender, receiver := newPaths(t, id, a, b)
			join(t, receiver, sender)
			join(t, sender, receiver)
			a.counts, b.counts = [len(a.counts)]int{}, [len(b.counts)]int{}
			posted := 0
			for sender.Send(transport.OpID(posted+1), a.memory[:100], a.region) == nil {
				posted++
			}
			require.Greater(t, posted, 64)
			require.NoError(t, sender.(transport.Submitter).Submit())
			inprocess.Await(t, "a completion for each send", func() bool {
				a.poll(t, id)
				if a.counts[transport.Completed] < posted {
					b.poll(t, 0)
				}
				return a.counts[transport.Completed] >= posted
			})
			assert.Equal(t, posted, a.counts[transport.Completed])
			require.NoError(t, receiver.Close())
			require.NoError(t, sender.Close())
		}

		const id = 100
		sender, receiver := newPaths(t, id, a, b)
		join(t, receiver, sender)
		join(t, sender, receiver)
		a.counts, b.counts = [len(a.counts)]int{}, [len(b.counts)]int{}
		rounds, deadline := 0, time.Now().Add(inprocess.Timeout)
		assert.Zero(t, testing.AllocsPerRun(50, func() {
			rounds++
			if sender.Send(1, a.memory[:64], a.region) != nil || sender.Write(2, a.memory, a.region, b.region.Target(), 0) != nil ||
				sender.(transport.Submitter).Submit() != nil {
				t.Fatal("a post failed")
			}
			for (a.counts[transport.Completed] < 2*rounds || b.counts[transport.Landed] < rounds) && time.Now().Before(deadline) {
				a.poll(t, id)
				b.poll(t, id)
			}
		}), "allocations for each message")
		assert.Equal(t, rounds, b.counts[transport.Received], "nothing of a closed path reaches a new one")
		require.ErrorContains(t, receiver.(transport.Preparer).Prepare([]byte("short")), "malformed")
		require.NoError(t, receiver.Close())
		require.NoError(t, sender.Close())

		// Close overtakes a Prepare that waits for an address.
		sender, receiver = newPaths(t, id+1, a, unreachable)
		prepared := make(chan error)
		go func() { prepared <- sender.(transport.Preparer).Prepare(receiver.Offer()) }()
		time.Sleep(100 * time.Millisecond)
		require.NoError(t, sender.Close())
		require.ErrorContains(t, <-prepared, "closed")
		require.NoError(t, receiver.Close())
	})
}
