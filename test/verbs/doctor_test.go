package verbs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	check "weft/internal/tool/cluster"
)

// Two hosts and one rail are enough, as each process takes the guest a second or more.
func TestDoctorTriesAClusterOverRDMA(t *testing.T) {
	const hosts = 2
	c := newCluster(t, switched)
	var out, stderr bytes.Buffer
	var tasks []*exec.Cmd
	for node := range hosts {
		line := slices.Concat(c.enter(node), []string{product("weft"), "doctor", "--cluster", "--json", "--timeout", "15s"})
		task := exec.CommandContext(t.Context(), line[0], line[1:]...)
		task.Env = []string{
			"PATH=" + os.Getenv("PATH"), "NCCL_NET_PLUGIN=" + product("weft.so"), "NCCL_IB_HCA=^=rxen0p1,rxen1p1",
			fmt.Sprint("RANK=", node), fmt.Sprint("WORLD_SIZE=", hosts), "MASTER_ADDR=192.168.9.1",
		}
		if node == 0 {
			task.Stdout, task.Stderr = &out, &stderr
		}
		require.NoError(t, task.Start())
		tasks = append(tasks, task)
	}
	for _, task := range tasks {
		require.NoError(t, task.Wait(), "%s%s", &out, &stderr)
	}
	var report check.Report
	require.NoError(t, json.Unmarshal(out.Bytes(), &report))
	t.Log(report.Text(false))
	assert.Empty(t, report.BadHosts)
	require.Len(t, report.Rails, 1)
	for node, host := range report.Hosts {
		assert.Equal(t, "rxe"+portName(node, 0), host.NICs[0].Name)
		assert.Positive(t, min(host.NICs[0].SendGbps, host.NICs[0].ReceiveGbps))
		assert.Greater(t, statistic(t, portName(node, 0), "tx_bytes"), 1<<20, "this interface carries only RDMA")
	}
}
