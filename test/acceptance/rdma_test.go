package acceptance

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
	"weft/test/internal/softnic"
)

func TestMain(m *testing.M) { softnic.Main(m) }

// The two rails are apart, and InfiniBand has no IP, so only a trial across the rails shows swapped cables.
func TestFaultsOnInfiniBandAreNamed(t *testing.T) {
	t.Parallel()
	const hosts, bytesPerSecond = 6, 5_000_000
	var specs []softnic.HostSpec
	for n := range hosts {
		spec := softnic.Server(softnic.MLX5, 2)
		spec.Name = fmt.Sprint("gpu", n)
		for rail := range spec.Switches {
			network := rail
			if n == 4 {
				network = 1 - rail
			}
			spec.Switches[rail].NICs[0].Ports = []softnic.PortSpec{{Network: network}}
		}
		specs = append(specs, spec)
	}
	fabric := softnic.New(t, specs...)
	fabric.Set(func(k *softnic.Knobs) { k.BytesPerSecond = bytesPerSecond })
	fabric.Hosts[1].NICs[1].Set(func(k *softnic.Knobs) { k.BytesPerSecond /= 2 })
	fabric.Hosts[2].WriteFile("/sys/class/infiniband/mlx5_0/fw_ver", "20.1.1")

	here := harness.NewHost(t, "all")
	var tasks []*task
	for rank, host := range fabric.Hosts {
		environ := host.Env(append(ranked(rank, hosts), "NCCL_IB_DISABLE=0")...)
		tasks = append(tasks, start(t, here, environ, "--cluster", "--json", "--leader", "127.0.0.1", "--timeout", "2s", "--rated-gbps", "0.04"))
	}
	for count := 0; tasks[0].isAtWork(); count += 10 {
		fabric.Hosts[3].WriteFile("/sys/class/infiniband/mlx5_0/ports/1/counters/symbol_error", fmt.Sprint(count))
		time.Sleep(100 * time.Millisecond)
	}
	report := tasks[0].report(t, 1)
	assert.Subset(t, titles(report), []string{
		"gpu4 mlx5_0, mlx5_1: cables are swapped",
		"gpu1 mlx5_1: the link is slow",
		"gpu3 mlx5_0: error counters rose during the check",
		"gpu2 mlx5_0: the firmware differs from the other hosts'",
	})
	assert.Equal(t, []string{"gpu1", "gpu4"}, report.BadHosts)
	assert.Positive(t, report.Rails[1].TypicalGbps)
}
