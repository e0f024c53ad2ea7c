//go:build torch

package site

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

func TestTorchrunNeedsNoLeader(t *testing.T) {
	t.Parallel()
	torchrun := harness.CondaPackage(t, "pytorch-cpu", "2.9") + "/bin/torchrun"
	sandboxed(t, func() {
		hosts := newCluster(t, 3)
		unplug(hosts[2])
		check := func(hosts cluster, options func(place int) string) (outcomes []outcome, stdout string) {
			var commands []*exec.Cmd
			for i, host := range hosts {
				line := fmt.Sprintf("%s --nnodes %d %s --no-python weft doctor --cluster", torchrun, len(hosts), options(i))
				commands = append(commands, fresh(on(host, strings.Fields(line)...)))
			}
			outcomes = together(t, commands...)
			for _, done := range outcomes {
				stdout += done.stdout
			}
			return outcomes, stdout
		}

		// A script for training starts a task for each GPU.
		outcomes, _ := check(hosts[:2], func(place int) string {
			return fmt.Sprint("--nproc-per-node 2 --master-addr node1 --node-rank ", place)
		})
		assertPassed(t, outcomes[0], 2)
		assert.Zero(t, outcomes[1].status, outcomes[1])

		// Here torchrun chooses which host has rank 0.
		outcomes, stdout := check(hosts, func(int) string { return "--rdzv-backend c10d --rdzv-endpoint node2:29400" })
		assert.Equal(t, 1, strings.Count(stdout, unplugged(hosts[2])), outcomes)
		for _, done := range outcomes {
			assert.Equal(t, 1, done.status, done)
		}
	})
}
