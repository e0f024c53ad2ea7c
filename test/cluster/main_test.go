package cluster

import (
	"flag"
	"fmt"
	"testing"

	"weft/test/cluster/layout"
	"weft/test/internal/harness"
)

var (
	clusters  = flag.Uint64("clusters", 0, "how many clusters to build (default: a sample with one of each kind)")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first of those")
)

// sample has an unplugged cable, a dead one, a ring, routed subnets, delay with loss, one subnet, swapped cables, and a crowd.
var sample = []uint64{1, 2, 3, 4, 10, 20, 21, 28}

func TestMain(m *testing.M) {
	harness.RunChild(m, socketsRole, streamRole)
	harness.RunFourAtOnce()
	m.Run()
}

func plans() (plans []*layout.Cluster) {
	seeds := sample
	if *clusters > 0 {
		seeds = nil
		for i := range *clusters {
			seeds = append(seeds, *firstSeed+i)
		}
	}
	for _, seed := range seeds {
		plan := layout.Generate(seed)
		plan.RemoveRDMA()
		plans = append(plans, plan)
	}
	return plans
}

func nameOf(plan *layout.Cluster) string { return fmt.Sprint("seed=", plan.Seed) }

func onEachCluster(t *testing.T, test func(t *testing.T, c *harness.Cluster)) {
	t.Helper()
	t.Parallel()
	for _, plan := range plans() {
		t.Run(nameOf(plan), func(t *testing.T) {
			t.Parallel()
			t.Logf("replay with -seed %d -clusters 1\n%v", plan.Seed, plan)
			test(t, harness.BuildCluster(t, plan))
		})
	}
}
