//go:build slow

package stuck

import (
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/collective"
	"weft/test/internal/harness"
)

func TestTopNamesTheRankThatComesLastButNoRoot(t *testing.T) {
	t.Parallel()
	const ranks, calls = 4, 30
	host := harness.NewHost(t, "node")
	var comms []*harness.Communicator
	for rank := range ranks {
		process := harness.RankSpec{Host: host, Env: []string{"RANK=" + strconv.Itoa(rank), timeAll}}.Spawn(t)
		comms = append(comms, process.OpenCommunicator(collective.Spec{ID: 7, Size: ranks, Hosts: 1, Rank: rank}))
	}
	run := func(call collective.Call, waitsLeast int) string {
		for rank, c := range comms {
			took := 300 * time.Millisecond
			if rank == waitsLeast {
				took = 200 * time.Millisecond
			}
			c.Run(call, slices.Repeat([]time.Duration{took}, calls)...)
		}
		text, status := top(t, host, `"$0" top --once --all --interval=100ms && "$0" metrics`)
		assert.Zero(t, status)
		return text
	}
	assert.NotContains(t, run(collective.Call{Op: "Reduce", Count: 16, Peer: 1}, 1), "slowest rank")
	text := run(allReduce, 2)
	assert.Regexp(t, `The slowest rank is rank 2 .* it comes 100 ms after the typical rank`, text)
	assert.Regexp(t, `node rank 2 +\w+ +100 ms +100 ms +29 of 29\n`, text)
	assert.Regexp(t, `weft_slow_rank\{.*rank="2"\} 1\n`, text)
}
