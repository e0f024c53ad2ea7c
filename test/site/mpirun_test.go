package site

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// mpirunSettings gives mpirun a program that stands in for ssh. Like ssh, it passes no variable on.
func mpirunSettings(t *testing.T, hosts cluster) []string {
	t.Helper()
	script := "#!/bin/sh\nhost=$1\nshift\ncase $host in\n"
	for _, host := range hosts {
		script += fmt.Sprintf("%s) exec env -i PATH=\"$PATH\" HOME=\"$HOME\" '%s' \"$*\" ;;\n", host.Name, strings.Join(on(host, "sh", "-c"), "' '"))
	}
	path := write(t, "/run/remote-shell", script+"esac\nexit 255\n")
	require.NoError(t, os.Chmod(path, 0o755))
	return []string{"OMPI_MCA_plm_rsh_agent=" + path, "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1"}
}

func TestMpirunNeedsNoLeader(t *testing.T) {
	t.Parallel()
	sandboxed(t, func() {
		hosts := newCluster(t, 3)
		settings := mpirunSettings(t, hosts)
		const check = " --map-by ppr:1:node --bind-to none -x NCCL_NET_PLUGIN -x NCCL_NET -x NCCL_SOCKET_IFNAME weft doctor --cluster --wait 20s"
		unplug(hosts[0])

		// From a host that has no task.
		assertPassed(t, shell(t, "mpirun -H node3,node2"+check, settings...), 2)

		// From a host that has one, which becomes rank 0 wherever it is in the list.
		done := together(t, fresh(on(hosts[1], "sh", "-c", "mpirun -H node1,node2,node3"+check), settings...))[0]
		assert.Equal(t, 1, done.status, done)
		assert.Contains(t, done.stdout, unplugged(hosts[0]))
	})
}
