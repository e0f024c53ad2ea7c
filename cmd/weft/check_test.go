package main

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/conformance"
	"weft/test/built"
	"weft/test/testplugin"
)

// runCheck runs the real command, whose ranks are copies of it.
func runCheck(t *testing.T, directory string, arguments ...string) (output string, status int) {
	t.Helper()
	command := exec.CommandContext(t.Context(), built.Command(t), append([]string{"check"}, arguments...)...)
	command.Dir = directory
	text, err := command.CombinedOutput()
	require.NotNil(t, command.ProcessState, "%v", err)
	return string(text), command.ProcessState.ExitCode()
}

func TestCheckFindsWeftBesideItself(t *testing.T) {
	library := built.PlainLibrary(t)
	output, status := runCheck(t, t.TempDir(), "--run", "self-connection")
	assert.Zero(t, status)
	assert.Regexp(t, `^Checking \Q`+library+`\E\nok +self-connection .*\n1 passed, 0 failed\n$`, output)
}

func TestCheckReportsAFailureWithItsRuleAndLog(t *testing.T) {
	directory, name := filepath.Split(testplugin.Build(t, 8, "FLIPS_BYTE"))
	output, status := runCheck(t, directory, "--run", "^table|every-size", name)
	assert.Equal(t, 1, status)
	assert.Regexp(t, `(?s)FAIL +every-size.*rule: Messages.*byte 65536 is.*\[1\] INFO NET/test.*\n1 passed, 1 failed\n$`, output)
}

func TestCheckPrintsJSON(t *testing.T) {
	library := testplugin.Build(t, 12, "LEAVES_PROPERTY")
	output, status := runCheck(t, "", "--json", library)
	assert.Equal(t, 1, status)
	var report checkReport
	require.NoError(t, json.Unmarshal([]byte(output), &report))
	assert.Equal(t, 1, report.Failed)
	require.Len(t, report.Cases, 1)
	assert.Contains(t, report.Cases[0].Failure, "unwritten: port")
}

func TestCheckStopsAtAnUnusablePlugin(t *testing.T) {
	library := testplugin.Build(t, 8, testplugin.Sound)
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

func TestCheckListsItsCases(t *testing.T) {
	output, err := runInProcess("check", "--list")
	require.NoError(t, err)
	assert.Equal(t, len(conformance.Cases()), strings.Count(output, "\n"))
}

func TestCheckRefusesBadFlags(t *testing.T) {
	for flag, cause := range map[string]string{
		"--run=(":        "--run: error parsing",
		"--run=nothing":  "no case matches",
		"--device=-1":    "--device takes",
		"--device=0,1,2": "--device takes",
		"--shrink=0":     "--shrink must",
		"--stretch=NaN":  "--stretch must",
	} {
		_, err := runInProcess("check", "--list", flag)
		assert.ErrorContains(t, err, cause)
	}
}
