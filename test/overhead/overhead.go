// Package overhead measures the CPU time that weft itself spends on a message:
//
//	go test ./test/overhead -bench . -benchtime 1x [-beside OTHER.so]
//
// It drives the C table of a build on the in-memory back end, ledger and
// failover on. The figures include that back end. test/nic does the same over verbs.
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
	"time"

	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

var beside = flag.String("beside", "", "another library, built in the same way, to measure in the same run")

// Load is turns of messages from the first device to the last. One thread plays both ends.
type Load struct {
	// Turns is at least 100.
	Turns, Size, InFlight int
	// Pause precedes each turn.
	Pause time.Duration
	Env   []string
}

// Cost is in nanoseconds. The first three are for one message.
type Cost struct {
	Sender, Receiver float64
	// CPU is that of all threads.
	CPU       float64
	EmptyTest float64
}

// Measure returns the median cost with each library.
func (l Load) Measure(t testing.TB, libraries ...string) []Cost {
	t.Helper()
	program := filepath.Join(t.TempDir(), "host")
	harness.CompileC(t, "test/overhead/testdata/host.c", "-O2", "-I"+harness.Path(t, "exports"), "-o", program, "-ldl")
	host := exec.Command(program)
	for _, number := range []int{l.Turns, l.Size, l.InFlight, int(l.Pause.Microseconds())} {
		host.Args = append(host.Args, strconv.Itoa(number))
	}
	host.Args, host.Env = append(host.Args, libraries...), append(os.Environ(), l.Env...)
	output, err := host.CombinedOutput()
	require.NoError(t, err, "%s", output)
	costs, lines := make([]Cost, len(libraries)), strings.NewReader(string(output))
	for i := range costs {
		c := &costs[i]
		_, err = fmt.Fscan(lines, &c.Sender, &c.Receiver, &c.CPU, &c.EmptyTest)
		require.NoError(t, err, "%s", output)
	}
	return costs
}

// Report measures a library, and the one that the flag -beside names.
func (l Load) Report(b *testing.B, library string) {
	libraries := []string{library}
	if *beside != "" {
		libraries = append(libraries, *beside)
	}
	b.ReportMetric(0, "ns/op")
	for i, c := range l.Measure(b, libraries...) {
		prefix := [...]string{"", "beside-"}[i]
		b.ReportMetric(c.Sender, prefix+"sender-ns/message")
		b.ReportMetric(c.Receiver, prefix+"receiver-ns/message")
		b.ReportMetric(c.CPU, prefix+"cpu-ns/message")
		b.ReportMetric(c.EmptyTest, prefix+"ns/empty-test")
	}
}
