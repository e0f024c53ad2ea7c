package main

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestTopAndMetricsNameBadArguments(t *testing.T) {
	for problem, args := range map[string][]string{
		"the least is 100ms":          {"top", "--interval=0"},
		"is negative":                 {"top", "--min-wait=-1s"},
		"the input has no report":     {"top", "/dev/null", t.TempDir() + "/node01.json"},
		"without saved reports":       {"top", "/dev/null", t.TempDir()},
		"needs the folder":            {"top", "--list"},
		"--id picks one job":          {"top", "--job", "4121"},
		`unexpected argument "9478"`:  {"metrics", "9478"},
		`cannot listen on "anywhere"`: {"metrics", "--listen", "anywhere"},
	} {
		_, err := runInProcess(args...)
		assert.ErrorContains(t, err, problem)
	}
}

func TestTopsExitStatusKeepsStuckAndFailedApart(t *testing.T) {
	const saved = "../../internal/tool/top/testdata/0.2.0/"
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{saved + "alpha.json " + saved + "beta.json", 1, "All 3 others wait for rank 2"},
		{"--json " + saved + "alpha.json /dev/null /dead.json " + saved + "beta.json", 1, "weft: note: /dead.json: skipped: no such file"},
		{"--min-wait=1m " + saved + "alpha.json /dev/null", 0, "weft: note: /dev/null: skipped, as it is empty"},
		{"--id=7 " + saved + "alpha.json", 2, ""},
		{"--id=none-such --once --json --interval=100ms", 0, `"snapshots":[]`},
		{"--id=none-such --once --interval=100ms", 2, ""},
		{"/dev/null", 2, ""},
		{"--loud", 2, ""},
		{saved + "events", 0, "FIRST CAUSE"},
		{"--list " + saved + "events", 0, "unnamed"},
		{"--id=7 " + saved + "events", 2, ""},
		{t.TempDir(), 0, "A healthy job leaves none"},
	} {
		out, err := runInProcess(append([]string{"top"}, strings.Fields(c.args)...)...)
		exit, chosen := errors.AsType[exitError](err)
		assert.Equal(t, err != nil, chosen, c.args)
		assert.Equal(t, c.status, exit.status, c.args)
		assert.Contains(t, out, c.says, c.args)
	}
}

func TestTopWaitsNeitherForADeviceNorForAPipeWithoutAWriter(t *testing.T) {
	pipe := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, unix.Mkfifo(pipe, 0o600))
	output, err := runInProcess("top", pipe, "/dev/zero")
	require.Error(t, err)
	assert.Contains(t, output+err.Error(), "it is a device")
}
