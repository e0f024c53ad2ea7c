package fabrics

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/child"
	"weft/plugin"
	"weft/test/internal/harness"
)

var soakFor = flag.Duration("soak", 30*time.Second, "how long the all-to-all soak lasts; it takes at least two sweeps")

// sweep is every power of two from 4 B to 256 MiB, dwelling on 8 and 16 MiB.
func sweep() (sizes []int) {
	for size := 4; size <= largest; size *= 2 {
		sizes = append(sizes, size)
	}
	for range 4 {
		sizes = append(sizes, 8*mib, 16*mib)
	}
	return sizes
}

// soakProcess is a rank as the test sees it.
type soakProcess struct {
	*harness.Process
	state  harness.StrictState
	latest answer
}

// The shape that hung on opx elsewhere: four ranks, two a node.
func TestAllToAllSoak(t *testing.T) {
	if harness.IsIsolated() {
		soakRank(t)
		return
	}
	alpha, beta := harness.TwoHosts(t, 1)
	nodes := []*harness.Host{alpha, beta}
	var ranks []*soakProcess
	for rank := range soakRanks {
		// Recovery would cure a hang, and so hide it. Early pieces that tcp saved would hide a leak.
		env := append(layer(t).Env(harness.OPX, fmt.Sprintf("10.0.0.%d", 1+rank/2)),
			"NCCL_SOCKET_IFNAME=eth0", "NCCL_WEFT_FAILOVER=0", "FI_TCP_MAX_SAVED=0")
		process, state := withState(t, env)
		process.Wrapper = nodes[rank/2].Enter()
		ranks = append(ranks, &soakProcess{Process: process.Start(t), state: state})
	}
	awaitAnswers(t, ranks)

	var warm []usage
	steps, sweeps, moved, start := 0, 0, 0, time.Now()
	runStep(t, ranks, step{}) // which only connects
	for ; sweeps < 2 || time.Since(start) < *soakFor; sweeps++ {
		sizes := sweep()
		for i, size := range sizes {
			steps, moved = steps+1, moved+size*soakRanks*soakPeers
			runStep(t, ranks, step{Number: steps, Size: size, Measure: i == len(sizes)-1})
		}
		for rank, p := range ranks {
			if sweeps == 0 {
				warm = append(warm, p.latest.Usage)
			}
			requireFlat(t, warm[rank], p.latest.Usage)
		}
	}
	t.Logf("%v: %d sweeps, %d comms, %d GiB checked", time.Since(start).Round(time.Second), sweeps, (steps+1)*soakRanks*soakPeers, moved>>30)
	for rank, p := range ranks {
		seen, err := p.state.Counts()
		require.NoError(t, err)
		assert.EqualValues(t, 1, seen.EndpointsOpened, "calls of fi_endpoint")
		assert.Positive(t, seen.Reordered)
		t.Logf("rank %d: after one sweep %+v, at the end %+v", rank, warm[rank], p.latest.Usage)
	}
}

// requireFlat leaves room for pools that grow to a peak, and for comms that are
// still closing, but not for anything that each comm leaves behind.
func requireFlat(t *testing.T, warm, now usage) {
	growth := fmt.Sprintf("%+v after one sweep, %+v now", warm, now)
	require.LessOrEqual(t, now.ResidentKiB, warm.ResidentKiB+24*kib, growth)
	require.LessOrEqual(t, now.HeapKiB, warm.HeapKiB+4*kib, growth)
	require.LessOrEqual(t, now.Descriptors, warm.Descriptors+4, growth)
	require.LessOrEqual(t, now.Goroutines, warm.Goroutines+8, growth)
	require.LessOrEqual(t, now.Threads, warm.Threads+16, growth)
	require.LessOrEqual(t, now.Regions, warm.Regions+8, growth)
}

func runStep(t *testing.T, ranks []*soakProcess, s step) {
	for rank, p := range ranks {
		s.Rank, s.Handles = rank, make([]plugin.Handle, soakPeers)
		for peer := range s.Handles {
			s.Handles[peer] = ranks[(rank+1+peer)%soakRanks].latest.Handles[peer]
		}
		require.NoError(t, child.Send(p.Link, s))
	}
	awaitAnswers(t, ranks)
}

// awaitAnswers needs no deadline: a rank gives up any wait by itself.
func awaitAnswers(t *testing.T, ranks []*soakProcess) {
	for rank, p := range ranks {
		var err error
		p.latest, err = child.Receive[answer](t.Context(), p.Link, 0)
		require.NoError(t, err, "rank %d has ended", rank)
	}
}
