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

var source = Source{Process: process, Job: "slurm-41.2", Communicators: func() []Communicator { return nil }}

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
	l := open(disk, source, fail, fail)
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
	l := open(disk, source, func(err error) { t.Error(err) }, func(err error) { failures = append(failures, err) })
	for range 3 {
		l.Record("error", "text")
		l.Flush(time.Minute)
	}
	assert.Equal(t, []error{unix.ENOSPC}, failures)
}

func TestFilesAreBoundedAndKeepTheLatest(t *testing.T) {
	directory, fail := t.TempDir(), func(err error) { t.Error(err) }
	l := OpenEventLog(directory, source, fail, fail)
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

func (d *slowDisk) events(t *testing.T) (all []Event) {
	for _, line := range d.lines {
		var e Event
		require.NoError(t, json.Unmarshal([]byte(line), &e))
		all = append(all, e)
	}
	return all
}

func TestLastCallsFollowTroubleAndAreNotRepeated(t *testing.T) {
	disk, fail := &slowDisk{ready: make(chan struct{})}, func(err error) { t.Error(err) }
	close(disk.ready)
	called, calling := uint64(8811), source
	calling.Communicators = func() []Communicator {
		return []Communicator{{ID: "unused", Size: 2}, {ID: "a1", Size: 4, Rank: 3, Called: called, Calls: []Call{{Number: called, Op: "AllReduce", Age: 31}}}}
	}
	l := open(disk, calling, fail, fail)
	step := func(record func()) { record(); l.Flush(time.Minute) }
	step(l.RecordExit)
	step(func() { l.RecordClose(calling.Communicators()[1]) })
	require.Empty(t, disk.lines, "a healthy process")

	step(func() { l.Record(KindFailover, "moved") })
	step(func() { l.RecordVerdict(Verdict{Cause: CauseIdle, Process: process, Summary: "waits"}) })
	step(func() { l.Record(KindError, "with no call since") })
	called++
	step(func() { l.Record(KindError, "failed") })
	called++
	step(func() { l.RecordClose(calling.Communicators()[1]) })
	step(l.RecordExit)
	called++
	step(l.RecordExit)

	all := disk.events(t)
	var kinds []string
	for i, e := range all {
		kinds = append(kinds, e.Kind)
		assert.Equal(t, source.Job, e.Job)
		assert.Equal(t, uint64(i+1), e.Number)
	}
	require.Equal(t, []string{"failover", "verdict", "calls", "error", "error", "calls", "calls", "calls"}, kinds)
	assert.Equal(t, process, all[1].Culprit)
	assert.Equal(t, "the last call of rank 3 of 4 in communicator a1 was AllReduce #8811, 31 s ago", all[2].Message)
	assert.Equal(t, called, all[7].Communicator.Called)
}

func TestTheLongestRecordsFitALineAndKeepTheLastCall(t *testing.T) {
	long := strings.Repeat(`"`, 10_000)
	c := Communicator{ID: long, Name: long, Size: 4096}
	for i := range 4096 {
		call := Call{Number: 1<<63 + uint64(i), Op: OpSend, Count: 1 << 63, Type: "ncclFloat8e4m3", Peer: i, Age: 1.0 / 3, Order: uint64(4096 - i), GPU: Queued}
		c.Calls, c.Exchanges = append(c.Calls, call), append(c.Exchanges, Exchange{First: i, Last: i, Send: call, Receive: call})
	}
	c.Exchanges[2000].Receive.Order = 5000
	disk, fail := &slowDisk{ready: make(chan struct{})}, func(err error) { t.Error(err) }
	close(disk.ready)
	awkward := wire.Process{ID: long, Host: long, Rank: long}
	l := open(disk, Source{awkward, long[:MaxJobID], func() []Communicator { return []Communicator{c} }}, fail, fail)
	l.RecordVerdict(Verdict{Cause: Cause(long), Process: awkward, Summary: long, Call: long})
	l.Flush(time.Minute)
	require.Len(t, disk.lines, 2)
	for _, line := range disk.lines {
		assert.LessOrEqual(t, len(line), MaxLine)
	}
	assert.Equal(t, c.LastCall(), disk.events(t)[1].Communicator.LastCall())
}

func TestAFolderThatWasCleanedAwayIsMadeAgain(t *testing.T) {
	directory, fail := filepath.Join(t.TempDir(), "events"), func(err error) { t.Error(err) }
	l := OpenEventLog(directory, source, fail, fail)
	l.Flush(time.Minute)
	require.NoError(t, os.Remove(directory))
	l.Record(KindError, "text")
	l.Flush(time.Minute)
	files, _ := filepath.Glob(filepath.Join(directory, FilePattern))
	assert.Len(t, files, 1)
}
