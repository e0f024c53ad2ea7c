package monitor

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/wire"
)

var process = wire.Process{ID: "ab", Host: "../node", PID: 7}

// slowDisk takes nothing until it is ready.
type slowDisk struct {
	ready chan struct{}
	err   error
	lines []string
}

func (d *slowDisk) prepare() error { <-d.ready; return nil }

func (d *slowDisk) append(line []byte) error {
	d.lines = append(d.lines, string(line))
	return d.err
}

func TestALineIsBoundedJSONWhateverTheMessage(t *testing.T) {
	for _, unit := range []string{"x", "\n", `"`, "<", "\xff", "語"} {
		line := Event{Process: process, Message: strings.Repeat(unit, 100_000)}.line()
		assert.LessOrEqual(t, len(line), MaxLine)
		assert.Greater(t, len(line), MaxLine/2)
		assert.Equal(t, 1, strings.Count(string(line), "\n"))
		assert.True(t, json.Valid(line))
	}
}

func TestASlowDiskCostsEventsAndNoTime(t *testing.T) {
	disk, fail := &slowDisk{ready: make(chan struct{})}, func(err error) { t.Error(err) }
	l := open(disk, process, fail, fail)
	for range queueLength + 44 {
		l.Record("stall", "text")
	}
	l.Flush(time.Millisecond)
	close(disk.ready)
	l.Flush(time.Minute)
	require.Len(t, disk.lines, queueLength+1)
	assert.Contains(t, disk.lines[queueLength], "44 events came faster")
}

func TestAFullDiskIsReportedOnce(t *testing.T) {
	disk := &slowDisk{ready: make(chan struct{}), err: unix.ENOSPC}
	close(disk.ready)
	var failures []error
	l := open(disk, process, func(err error) { t.Error(err) }, func(err error) { failures = append(failures, err) })
	for range 3 {
		l.Record("error", "text")
		l.Flush(time.Minute)
	}
	assert.Equal(t, []error{unix.ENOSPC}, failures)
}

func TestFilesAreBoundedAndKeepTheLatest(t *testing.T) {
	directory, fail := t.TempDir(), func(err error) { t.Error(err) }
	l := OpenEventLog(directory, process, fail, fail)
	for range 4 * MaxFile / 3000 {
		l.Record("stall", strings.Repeat("x", 3000))
		l.Flush(time.Minute)
	}
	l.Record("error", "the last")
	l.Flush(time.Minute)

	files, err := filepath.Glob(filepath.Join(directory, "*"))
	require.NoError(t, err)
	require.Len(t, files, 2)
	for i, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		assert.LessOrEqual(t, len(text), MaxFile)
		assert.Equal(t, i == 0, strings.Contains(string(text), "the last"))
	}
}
