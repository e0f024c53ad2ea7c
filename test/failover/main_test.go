package failover

import (
	"flag"
	"testing"

	"weft/test/built"
)

const (
	noWorkers   = "NCCL_WEFT_WORKERS=0"
	withWorkers = "NCCL_WEFT_WORKERS=2"
	oneDevice   = "NCCL_WEFT_RAILS=eth0+eth1"
)

func TestMain(m *testing.M) {
	ServeRank()
	// The tests mostly wait, so more can run at once than there are cores.
	if err := flag.Set("test.parallel", "4"); err != nil {
		panic(err)
	}
	m.Run()
}

// hosts marks the test as parallel, and describes its job.
func hosts(t *testing.T, rails int, env ...string) Config {
	t.Helper()
	t.Parallel()
	return TwoHosts(t, built.Library(t), rails, append([]string{noWorkers}, env...)...).Throttled()
}
