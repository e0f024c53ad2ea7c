package overhead

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

var beside = flag.String("beside", "", "another library, built with the tag weftmemory, to measure in the same run")

// cost is the nanoseconds that each end spends on a message of 128 KiB.
type cost struct{ sender, receiver float64 }

func measure(t testing.TB, turns int, libraries ...string) []cost {
	t.Helper()
	program := filepath.Join(t.TempDir(), "host")
	output, err := exec.Command("cc", "-O2", "-I../../exports", "-o", program, "testdata/host.c", "-ldl").CombinedOutput()
	require.NoError(t, err, "%s", output)
	host := exec.Command(program, append([]string{strconv.Itoa(turns)}, libraries...)...)
	host.Env = append(os.Environ(), "NCCL_SOCKET_IFNAME=lo")
	output, err = host.CombinedOutput()
	require.NoError(t, err, "%s", output)
	costs, lines := make([]cost, len(libraries)), strings.NewReader(string(output))
	for i := range costs {
		_, err = fmt.Fscan(lines, &costs[i].sender, &costs[i].receiver)
		require.NoError(t, err)
	}
	return costs
}

func BenchmarkMessage(b *testing.B) {
	libraries := []string{harness.MemoryLibrary(b)}
	if *beside != "" {
		libraries = append(libraries, *beside)
	}
	b.ReportMetric(0, "ns/op")
	for i, c := range measure(b, 200_000, libraries...) {
		prefix := [...]string{"", "beside-"}[i]
		b.ReportMetric(c.sender, prefix+"sender-ns/message")
		b.ReportMetric(c.receiver, prefix+"receiver-ns/message")
	}
}

func TestTwoLibrariesAreMeasuredInOneRun(t *testing.T) {
	library := harness.MemoryLibrary(t)
	for _, c := range measure(t, 100, library, harness.CopyLibrary(t, library)) {
		assert.Positive(t, c.sender)
		assert.Positive(t, c.receiver)
	}
}
