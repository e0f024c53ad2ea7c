package overhead

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

// measure returns the nanoseconds that each end spends on a message of 128 KiB.
func measure(t testing.TB, turns int) (sender, receiver float64) {
	t.Helper()
	program := filepath.Join(t.TempDir(), "host")
	output, err := exec.Command("cc", "-O2", "-I../../exports", "-o", program, "testdata/host.c", "-ldl").CombinedOutput()
	require.NoError(t, err, "%s", output)
	host := exec.Command(program, harness.MemoryLibrary(t), strconv.Itoa(turns))
	host.Env = append(os.Environ(), "NCCL_SOCKET_IFNAME=lo")
	output, err = host.CombinedOutput()
	require.NoError(t, err, "%s", output)
	_, err = fmt.Sscan(string(output), &sender, &receiver)
	require.NoError(t, err)
	return sender, receiver
}

func BenchmarkMessage(b *testing.B) {
	sender, receiver := measure(b, 200_000)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(sender, "sender-ns/message")
	b.ReportMetric(receiver, "receiver-ns/message")
}

func TestTheRigMovesMessages(t *testing.T) {
	sender, receiver := measure(t, 100)
	assert.Positive(t, sender)
	assert.Positive(t, receiver)
}
