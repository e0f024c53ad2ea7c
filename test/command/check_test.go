package command

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/conformance"
	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// runCheck runs the real command, whose ranks are copies of it.
func runCheck(t *testing.T, directory string, arguments ...string) (output string, status int) {
	t.Helper()
	command := exec.CommandContext(t.Context(), harness.Command(t), append([]string{"check"}, arguments...)...)
	command.Dir = directory
	text, err := command.CombinedOutput()
	require.NotNil(t, command.ProcessState, "%v", err)
	return string(text), command.ProcessState.ExitCode()
}

func TestCheckFindsWeftBesideItself(t *testing.T) {
	library := harness.PlainLibrary(t)
	output, status := runCheck(t, t.TempDir(), "--run", "self-connection")
	assert.Zero(t, status)
	assert.Regexp(t, `^Checking \Q`+library+`\E\nok +self-connection .*\n1 passed, 0 failed\n$`, output)
}

func TestCheckReportsAFailureWithItsRuleAndLog(t *testing.T) {
	directory, name := filepath.Split(harness.BuildTestPlugin(t, 8, "FLIPS_BYTE"))
	output, status := runCheck(t, directory, "--run", "^table|every-size", name)
	assert.Equal(t, 1, status)
	assert.Regexp(t, `(?s)FAIL +every-size.*rule: Messages.*byte 65536 is.*\[1\] INFO NET/test.*\n1 passed, 1 failed\n$`, output)
}

func TestCheckPrintsJSON(t *testing.T) {
	library := harness.BuildTestPlugin(t, 12, "LEAVES_PROPERTY")
	output, status := runCheck(t, "", "--json", library)
	assert.Equal(t, 1, status)
	var report struct {
		Failed int
		Cases  []conformance.Result
	}
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	assert.Equal(t, 1, report.Failed)
	require.Len(t, report.Cases, 1)
	assert.Contains(t, report.Cases[0].Failure, "unwritten: port")
}

func TestCheckStopsAtAnUnusablePlugin(t *testing.T) {
	library := harness.BuildTestPlugin(t, 8, harness.NoFault)
	for cause, arguments := range map[string][]string{
		"cannot open shared object file":    {filepath.Join(t.TempDir(), "absent.so")},
		"does not export ncclNetPlugin_v11": {"--abi", "11", library},
		"unknown ABI version 5":             {"--abi", "5", library},
		"device 2 is wanted":                {"--device", "0,2", "--run", "empty|short", library},
	} {
		output, status := runCheck(t, "", arguments...)
		assert.Equal(t, 1, status)
		assert.Contains(t, output, cause)
		assert.True(t, strings.HasSuffix(output, "\n0 passed, 1 failed\n"), output)
	}
}

// test/abi runs the newest table, at full size.
func TestConformanceOfOlderTables(t *testing.T) {
	// Most of a case is waiting, so the tables run side by side however few the cores.
	var tables sync.WaitGroup
	defer tables.Wait()
	for abi := nccl.OldestABI; abi < nccl.NewestABI; abi++ {
		options := conformance.Options{
			Library: harness.PlainLibrary(t), ABI: abi, Shrink: 64, Stretch: 3,
		}
		// Only libfabric takes grouped receives, whose arrays differ from table to table.
		grouped := conformance.Matching(regexp.MustCompile("^(grouped-receives|request-capacity|random-traffic)$"))
		require.Len(t, grouped, 3)
		tables.Go(func() {
			for backend, cases := range map[harness.Backend][]conformance.Case{harness.TCP: conformance.Cases(), harness.OFI: grouped} {
				options.Env = []string{"NCCL_SOCKET_IFNAME=lo", backend.Setting()}
				for _, c := range cases {
					result := conformance.Run(t.Context(), c, options)
					assert.True(t, result.Passed, "v%d on %s, %s: %s\n%s\n%s", abi, backend, c.Name, c.Rule, result.Failure, result.Log)
				}
			}
		})
	}
}
