package fabrics

import (
	"bytes"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/log"
	"weft/internal/tool/child"
	"weft/plugin"
	"weft/test/internal/harness"
)

const (
	soakRanks  = 4
	soakPeers  = soakRanks - 1
	largest    = 256 * mib
	noiseSlack = 64 * kib
)

// step is the test's request to a rank. Peers are counted from the next rank on.
type step struct {
	Rank, Number, Size int
	// Handles lead to the peers, for the comms of the next step.
	Handles []plugin.Handle
	Measure bool
}

// answer ends a step.
type answer struct {
	// Handles are for the peers, counted from the previous rank back.
	Handles []plugin.Handle
	Usage   usage
}

type usage struct{ ResidentKiB, HeapKiB, Descriptors, Goroutines, Threads, Regions int }

// mesh is a rank's comms with all its peers.
type mesh struct{ senders, receivers []end }

// soakRank carries each step over a fresh mesh. Meanwhile another thread closes
// the mesh of the last step and connects that of the next.
func soakRank(t *testing.T) {
	r := startRank(t)
	noise, arena := r.allocate(largest+noiseSlack), r.allocate(largest)
	fillNoise(noise)
	clear(arena) // so that it is resident from the start
	var last, current, next mesh
	for s := (step{}); ; last, current = current, next {
		var a answer
		listeners := make([]plugin.ListenerID, soakPeers)
		a.Handles = make([]plugin.Handle, soakPeers)
		for i := range listeners {
			listeners[i], a.Handles[i] = r.listen()
		}
		if s.Measure {
			a.Usage = measure(t)
		}
		require.Empty(t, r.logged(log.Warn))
		require.NoError(t, child.Send(harness.Parent(), a))
		var err error
		if s, err = child.Receive[step](t.Context(), harness.Parent(), 0); err != nil {
			return
		}
		var churn sync.WaitGroup
		churn.Go(func() {
			last.close()
			next.senders, next.receivers = r.join(s.Handles, listeners)
			for i := range soakPeers {
				next.senders[i].register(noise)
				next.receivers[i].register(arena)
			}
		})
		if current.senders != nil {
			current.allToAll(s, noise, arena)
		}
		churn.Wait()
		require.False(t, t.Failed())
	}
}

func (m mesh) close() {
	for i := range m.senders {
		m.senders[i].close()
		m.receivers[i].close()
	}
}

// allToAll exchanges with as many peers at once as the arena holds.
func (m mesh) allToAll(s step, noise, arena []byte) {
	r := m.senders[0].rank
	message := func(from, peer int) []byte {
		return noise[((s.Number*soakRanks+from)*soakPeers+peer)%noiseSlack:][:s.Size]
	}
	atOnce := min(len(arena)/s.Size, soakPeers)
	for first := 0; first < soakPeers; first += atOnce {
		var requests []plugin.RequestID
		end := min(first+atOnce, soakPeers)
		for peer := first; peer < end; peer++ {
			requests = append(requests,
				m.receivers[peer].receive(arena[(peer-first)*s.Size:][:s.Size]), m.senders[peer].send(message(s.Rank, peer)))
		}
		require.NoError(r.t, r.await(requests...), "step %d, of %d bytes", s.Number, s.Size)
		for peer := first; peer < end; peer++ {
			from := (s.Rank + soakPeers - peer) % soakRanks
			require.True(r.t, bytes.Equal(message(from, peer), arena[(peer-first)*s.Size:][:s.Size]),
				"step %d: the %d bytes from rank %d are wrong", s.Number, s.Size, from)
		}
	}
}

func measure(t *testing.T) usage {
	runtime.GC()
	var heap runtime.MemStats
	runtime.ReadMemStats(&heap)
	descriptors, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	status, err := os.ReadFile("/proc/self/status")
	require.NoError(t, err)
	field := func(name string) int {
		_, rest, _ := strings.Cut(string(status), "\n"+name+":")
		value, err := strconv.Atoi(strings.Fields(rest)[0])
		require.NoError(t, err)
		return value
	}
	return usage{field("VmRSS"), int(heap.HeapAlloc / kib), len(descriptors), runtime.NumGoroutine(), field("Threads"), int(counts(t).RegionsOpen)}
}
