package failover

import (
	"testing"

	"weft/test/internal/harness"
)

const (
	noWorkers   = "NCCL_WEFT_WORKERS=0"
	withWorkers = "NCCL_WEFT_WORKERS=2"
	oneDevice   = "NCCL_WEFT_RAILS=eth0+eth1"
)

func TestMain(m *testing.M) {
	harness.RunChild(m)
	harness.RunFourAtOnce()
	m.Run()
}

func twoHosts(t testing.TB, library string, rails int, env ...string) harness.JobSpec {
	t.Helper()
	alpha, beta := harness.TwoHosts(t, rails)
	env = append([]string{noWorkers}, env...)
	return harness.JobSpec{A: harness.RankSpec{Host: alpha, Library: library, Env: env}, B: harness.RankSpec{Host: beta, Library: library, Env: env}}
}

// job marks the test as parallel, and describes its job. The links are slow, so that a fault
// finds large messages half sent and the traffic leaves the processors to other tests.
func job(t *testing.T, rails int, env ...string) harness.JobSpec {
	t.Helper()
	t.Parallel()
	spec := twoHosts(t, harness.Library(t), rails, env...)
	for _, host := range []*harness.Host{spec.A.Host, spec.B.Host} {
		for _, name := range host.Interfaces {
			host.Shape(name, "100mbit", "4m")
		}
	}
	return spec
}
