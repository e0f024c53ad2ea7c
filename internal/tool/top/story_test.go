package top

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/monitor"
	"weft/internal/monitor/jobtest"
	"weft/internal/tool/top/story"
	"weft/internal/verdict"
	"weft/internal/wire"
)

// logs writes the event logs of made-up jobs.
type logs struct {
	t       testing.TB
	folder  string
	job     string
	started time.Duration
	ahead   map[string]time.Duration // the hosts' clocks
}

var noon = time.Date(2026, 12, 25, 12, 0, 0, 0, time.Local)

func newLogs(t testing.TB) *logs { return &logs{t: t, folder: t.TempDir(), job: "slurm-41.2"} }

func (l *logs) path(p wire.Process) string {
	return filepath.Join(l.folder, fmt.Sprintf("weft-%s-%d-%x.jsonl", p.Host, p.PID, l.started))
}

// write logs events so many seconds after the job's start.
func (l *logs) write(p wire.Process, seconds float64, events ...monitor.Event) {
	file, err := os.OpenFile(l.path(p), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	require.NoError(l.t, err)
	defer file.Close()
	if l.started > 0 {
		p.ID += l.started.String()
	}
	for _, e := range events {
		e.Process, e.Job, e.Uptime, e.Number = p, l.job, seconds, max(e.Number, 1)
		e.Time = noon.Add(l.started + l.ahead[p.Host] + time.Duration(seconds*float64(time.Second)))
		require.NoError(l.t, WriteJSON(file, e))
	}
}

func failure(message string) monitor.Event {
	return monitor.Event{Kind: monitor.KindError, Message: message}
}

func about(kind string, peer wire.Process, detail string) monitor.Event {
	return monitor.Event{Kind: kind, Connection: monitor.Connection{Peer: peer}, Message: fmt.Sprintf("here eth0 <- %s (10.0.0.%d): %s", peer.Host, peer.PID%250, detail)}
}

func lost(peer wire.Process) monitor.Event {
	return blames(peer, monitor.PeerEnded)
}

func blames(peer wire.Process, state monitor.PeerState) monitor.Event {
	e := about(monitor.KindError, peer, "its peer is "+string(state))
	e.PeerState = state
	return e
}

func waitsFor(peer wire.Process) monitor.Event {
	e := about(monitor.KindFailover, peer, "no route works")
	e.Waits = true
	return e
}

func verdictEvent(v monitor.Verdict) monitor.Event {
	return monitor.Event{Kind: monitor.KindVerdict, Message: v.Summary, Cause: v.Cause, Culprit: v.Process, Call: v.Call}
}

func tell(t testing.TB, paths ...string) (told story.Story, text, notes string) {
	var skipped Notes
	runs, err := story.Find(paths, &skipped)
	require.NoError(t, err)
	require.NotEmpty(t, runs)
	told = runs[0].Tell(&skipped)
	return told, AsText(StoryScreen(told, runs[1:], Size{})), strings.Join(skipped.Lines(), "\n")
}

// hang logs a job that passes a checkpoint, hangs for rank 37, and is killed some minutes later.
func (l *logs) hang(job jobtest.Job) {
	snapshots := job.Snapshots()
	hang := verdict.Of(snapshots, time.Second)[0]
	checkpoint := monitor.Verdict{Cause: monitor.CauseIdle, Process: job[0].Process, Call: "AllReduce #1", Summary: "All wait for rank 0."}
	for i, s := range snapshots {
		var events []monitor.Event
		switch i {
		case 1:
			l.write(s.Process, 100, verdictEvent(checkpoint))
			l.write(s.Process, 130, monitor.Event{Kind: monitor.KindResumed})
			events = append(events, verdictEvent(hang))
		case 16:
			l.write(s.Process, 299, verdictEvent(monitor.Verdict{Cause: monitor.CauseMissing, Summary: "The other ranks are unknown."}))
		}
		for _, c := range s.Communicators {
			events = append(events, monitor.Event{Kind: monitor.KindCalls, AtVerdict: true, Communicator: &c})
		}
		if l.write(s.Process, 300, events...); i%16 != 0 {
			l.write(s.Process, 800+float64(i)/1000, lost(snapshots[i-1].Process))
		}
	}
}

func TestTheStoryOfAHangOfThousandsOfRanksFitsAScreen(t *testing.T) {
	l := newLogs(t)
	l.ahead = map[string]time.Duration{"node03": -590 * time.Second}
	l.hang(stuckJob("a1b2c3", 2048))
	told, _, notes := tell(t, l.folder)
	assert.True(t, told.Stuck)
	assert.Equal(t, "node03: its clock seems to be off by -9m50s, so its times are corrected", notes)
	text := assertFits(t, StoryScreen(told, nil, Size{80, 23}), Size{80, 23})
	assert.Contains(t, text, "FIRST CAUSE\n12:05:00 verdict: 2047 ranks have waited 30 s")
	assert.Contains(t, text, "WHAT FOLLOWED\n12:04:59 verdict: The other ranks are unknown.\n12:13:20 128 processes on 128 hosts dropped their connections")
	assert.Regexp(t, `LAST CALL\na1b2c3 +2048 +37 +node04 +31s +AllGather #1`, text)
	assert.Len(t, told.Consequences, 3)
	require.Len(t, told.Others, 1)
	assert.True(t, told.Others[0].Ended)
}

func TestAnErrorThatBlamesAPeerIsNeverTheCauseWhateverTheClocks(t *testing.T) {
	l := newLogs(t)
	l.ahead = map[string]time.Duration{"node2": 3 * time.Minute}
	l.write(process(0), 61, lost(process(1)))
	l.write(process(1), 60.5, lost(process(2)))
	l.write(process(2), 60, failure("out of file descriptors"), lost(process(0)))
	told, text, notes := tell(t, l.folder)
	assert.Contains(t, text, "FIRST CAUSE\n12:04:00 rank 2 (node2:1), error: out of file descriptors\n\nWHAT FOLLOWED\n12:01:00 ranks 0-2 on 3 hosts, error")
	assert.Contains(t, notes, "node1: its clock is at least 3m0s behind that of node2")
	assert.False(t, told.Stuck)
}

func TestTheFirstCauseIsWhatTheJobDidNotGetOver(t *testing.T) {
	moved := about(monitor.KindFailover, process(1), "route eth0 -> eth0: the local link is down. Moving its connections to eth1 -> eth1, nothing lost")
	waits := waitsFor(process(1))
	back := about(monitor.KindRecovery, process(1), "route eth1 -> eth1 works again, after 2s")
	gaveUp := about(monitor.KindError, process(1), "gave up after an outage of 1m0s")
	for want, events := range map[string][]monitor.Event{
		"No error and no lasting wait":                                   {moved, waits, back},
		"CAUSE\n12:00:20 rank 0 (node0:1), failover: ":                   {moved, waits, gaveUp},
		"CAUSE\n12:00:30 rank 0 (node0:1), failover: ":                   {waits, back, waits, gaveUp},
		"CAUSE\n12:00:10 rank 0 (node0:1), failover: ":                   {waitsFor(process(2)), moved},
		"CAUSE\n12:00:20 rank 0 (node0:1), failover: here eth0 <- node2": {waits, waitsFor(process(2)), back},
		"CAUSE\n12:00:20 rank 1 (node1:1) dropped its conn":              {waits, lost(process(1))},
	} {
		l := newLogs(t)
		for i, e := range events {
			l.write(process(0), float64(10*i+10), e)
		}
		told, text, _ := tell(t, l.folder)
		assert.Contains(t, text, want)
		assert.Equal(t, strings.Contains(want, "failover"), told.Stuck, want)
	}
}

func TestAStallIsNotSaidToHavePassed(t *testing.T) {
	l := newLogs(t)
	l.write(process(0), 30, about(monitor.KindStall, process(1), "stall of 30s"))
	_, text, _ := tell(t, l.folder)
	assert.Contains(t, text, "\nNo error was logged. A transfer stood still, and the log does not show whether it went on.\n")
}

func TestCallsFromAWaitThatPassedAreNotShownAsTheLast(t *testing.T) {
	for _, end := range []monitor.Event{lost(process(1)), verdictEvent(monitor.Verdict{Cause: monitor.CauseDied})} {
		l, job := newLogs(t), jobtest.New(2, 1).Open("a1").Call("a1", "AllGather")
		calls := func(rank int) monitor.Event {
			return monitor.Event{Kind: monitor.KindCalls, AtVerdict: true, Communicator: &job[rank].Take().Communicators[0]}
		}
		l.write(process(1), 99.9, calls(1))
		l.write(process(0), 100, verdictEvent(monitor.Verdict{Cause: monitor.CauseIdle}), calls(0))
		l.write(process(0), 130, monitor.Event{Kind: monitor.KindResumed})
		job.Call("a1", "AllReduce")
		last := calls(0)
		last.AtVerdict = end.Kind == monitor.KindVerdict
		l.write(process(0), 5000, end, last)
		_, text, _ := tell(t, l.folder)
		assert.Regexp(t, `LAST CALL\na1 +2 +0 +node0 .* AllReduce #2.*\na1 +2 +1 +- +- +unknown\n`, text)
	}
}

func TestAFolderWhoseFilesAreNotReadDoesNotPassForHealthy(t *testing.T) {
	l := newLogs(t)
	var joined []byte
	for i := range 2 {
		l.write(process(i), 1, failure("failed"))
		text, err := os.ReadFile(l.path(process(i)))
		require.NoError(t, err)
		joined = append(joined, text...)
	}
	for name, note := range map[string]string{
		"weft-a-1-2.jsonl.gz": "compressed or renamed",
		"weft-all.jsonl":      "joins the logs of several processes",
		"node01.json":         "give saved reports as files",
	} {
		folder := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), joined, 0o600))
		var notes Notes
		_, err := story.Find([]string{folder}, &notes)
		require.Error(t, err, name)
		assert.Contains(t, strings.Join(notes.Lines(), "\n"), note)
	}
}

func TestErrorsThatBlameEachOtherStillHaveACause(t *testing.T) {
	l := newLogs(t)
	l.write(process(0), 2, blames(process(1), monitor.PeerSilent))
	l.write(process(1), 1, blames(process(0), monitor.PeerSilent))
	_, text, _ := tell(t, l.folder)
	assert.Contains(t, text, "FIRST CAUSE\n12:00:01 rank 1 (node1:1), error")
}

func TestOneRunIsToldAtATime(t *testing.T) {
	l := newLogs(t)
	l.write(process(0), 50, failure("first run"))
	l.write(process(1), 50, failure("first run"))
	l.started = time.Minute
	l.write(process(2), 1, failure("restart"))
	l.started += time.Second
	l.write(process(1), 1, failure("restart"))
	l.started, l.job = 2*time.Second, "it's"
	l.write(process(1), 55, failure("other job"))

	_, text, _ := tell(t, l.folder)
	assert.Regexp(t, `^Job slurm-41.2#2: 2 processes .* 2 other jobs are here: --list shows all, and --id 'it'\\''s' picks the next`, text)
	assert.Contains(t, text, "ranks 1-2 on 2 hosts, error: restart")
	assert.NotContains(t, text, "first run")
	runs, err := story.Find([]string{l.folder}, &Notes{})
	require.NoError(t, err)
	assert.Regexp(t, `\nslurm-41.2#2 +\S+ +2 +2 +2026-12-25 12:01:01 to 12:01:02\nit's .*\nslurm-41.2 +\S+ +2 +2 +at 2026-12-25 12:00:50\n$`, RunList(runs))
}

func TestRotatedDamagedAndStrayFilesAreAllowedFor(t *testing.T) {
	l := newLogs(t)
	first := failure("the first")
	first.Number = 5000
	l.write(process(0), 1, first)
	require.NoError(t, os.Rename(l.path(process(0)), l.path(process(0))+monitor.FullSuffix))
	l.write(process(0), 2, monitor.Event{Kind: monitor.KindError, Message: "the second", Number: 5001})
	text, err := os.ReadFile(l.path(process(0)))
	require.NoError(t, err)
	saved := "\uFEFF" + strings.ReplaceAll(string(text), "\n", "\r\n") + string(text[:40]) + "\x00\x00"
	require.NoError(t, os.WriteFile(l.path(process(0)), []byte(saved), 0o600))
	require.NoError(t, os.WriteFile(l.path(process(1)), nil, 0o600))
	require.NoError(t, unix.Mkfifo(l.path(process(2)), 0o600))
	require.NoError(t, os.Symlink("/dev/zero", l.path(process(3))))

	told, story, notes := tell(t, filepath.Dir(l.folder), l.path(process(0)))
	assert.Equal(t, 1, told.Processes)
	assert.Regexp(t, `CAUSE\n.*error: the first\n\nOTHER EVENTS\n.*error: the second\n$`, story)
	assert.Regexp(t, `has no event\n.*cut off or damaged: 1\n.*the first events of this process are gone`, notes)
}

func TestEventsThatWentToAUsersOwnFolderAreFound(t *testing.T) {
	for _, ending := range []string{"", ".5f3a"} {
		l := newLogs(t)
		taken := filepath.Join(l.folder, "weft")
		l.folder = fmt.Sprint(taken, ".", os.Geteuid(), ending)
		require.NoError(t, os.Mkdir(l.folder, 0o700))
		require.NoError(t, os.WriteFile(taken, nil, 0o600))
		runs, err := story.Find([]string{taken}, &Notes{})
		require.NoError(t, err, "a healthy job")
		require.Empty(t, runs)
		l.write(process(0), 1, failure("found"))
		for _, path := range []string{taken, taken + "/node0"} {
			require.Equal(t, []string{path}, story.Logs([]string{path}))
			_, text, _ := tell(t, path)
			assert.Contains(t, text, "error: found")
		}
	}
}

func TestAnEventLogOfRelease020OpensWhole(t *testing.T) {
	told, text, notes := tell(t, "testdata/0.2.0/events")
	assert.Empty(t, notes)
	assert.Regexp(t, `^Job unnamed: 4 processes on 2 hosts .*\n\nFIRST CAUSE\n\S+ A process on beta dropped its connections`, text)
	require.Len(t, told.Consequences, 2)
	require.Len(t, told.Others, 1)
	assert.Equal(t, 7, told.Consequences[0].Events+told.Consequences[1].Events+told.Others[0].Events)
}

func TestAWaitInALogOfRelease020IsKnownByItsWords(t *testing.T) {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(folder+"/weft-alpha-7-0.jsonl", []byte(`{"time":"2026-12-25T12:00:00Z","kind":"failover","id":"6f","host":"alpha","pid":7,`+
		`"message":"alpha eth0 -> beta (10.0.0.2): route eth0 -> eth0: the local link is down. No other route is known to work; trying for up to 1m0s"}`), 0o600))
	_, text, _ := tell(t, folder)
	assert.Regexp(t, `FIRST CAUSE\n.*the local link is down`, text)
}

func TestEveryStringOfAnEventStaysText(t *testing.T) {
	l := newLogs(t)
	l.job = hostile
	var e monitor.Event
	fill(reflect.ValueOf(&e).Elem(), hostile)
	e.Communicator.Size = 1
	for _, e.Kind = range []string{hostile, monitor.KindVerdict, monitor.KindCalls, monitor.KindDropped} {
		l.write(e.Process, 1, e, lost(e.Peer))
	}
	told, text, notes := tell(t, l.folder)
	require.Len(t, told.LastCalls, 1)
	asJSON, err := json.Marshal(told)
	require.NoError(t, err)
	assert.NotContains(t, string(asJSON), `\u001b`)
	assert.NotRegexp(t, "[\x1b\a\t\u202e]", text+notes)
}

func BenchmarkTheStoryOf4096Ranks(b *testing.B) {
	l := newLogs(b)
	l.hang(stuckJob("a1b2c3", 4096))
	for b.Loop() {
		tell(b, l.folder)
	}
}
