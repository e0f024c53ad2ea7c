package slow

import (
	"encoding/json"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
)

func brief(snapshots []monitor.Snapshot) (all []monitor.Snapshot) {
	for _, s := range snapshots {
		all = append(all, s.Brief())
	}
	return all
}

func TestBriefSnapshotsShowASlowRank(t *testing.T) {
	forSeeds(t, 0.95, func(random *rand.Rand) bool {
		tr := newTraining(random, oneOf(random, 8, 16, 32))
		tr.slowest = random.IntN(len(tr.job))
		if random.IntN(2) == 0 {
			return tr.isNamedIn(brief(tr.dataParallel(200, oneOf(random, 1, 2), nothingElse)))
		}
		return tr.isNamedIn(brief(tr.grid(4, func(int) float64 { return 0.005 })))
	})
}

func TestBriefSnapshotsShowASlowNICAndNoOther(t *testing.T) {
	forSeeds(t, 1, func(random *rand.Rand) bool {
		hosts := 12 + random.IntN(8)
		f, bad := newFabric(random, hosts), random.IntN(hosts)
		if Find(brief(f.play(oneOf(random, tree, allToAll)(hosts)))).Link != nil {
			return false
		}
		f.in[bad] /= 2
		return Find(brief(f.play(oneOf(random, ring, allToAll)(hosts)))).Link.Health(endOf(bad)) != ""
	})
}

func TestABriefSnapshotIsSmall(t *testing.T) {
	s := evenJob(4, -1)[0]
	s.Links = newFabric(rand.New(rand.NewPCG(1, 0)), 16).play(allToAll(16))[1].Links
	encoded, err := json.Marshal(s.Brief())
	require.NoError(t, err)
	t.Log(len(encoded))
	assert.Less(t, len(encoded), 2500)
}
