package top

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/internal/wire"
)

func process(rank int) wire.Process {
	return wire.Process{ID: fmt.Sprint("id", rank), Host: fmt.Sprint("node", rank), PID: 1, Rank: fmt.Sprint(rank)}
}

func rank(number int, waits ...monitor.Wait) monitor.Snapshot {
	return monitor.Snapshot{Format: monitor.Format, Process: process(number), State: monitor.Running, Traffic: monitor.Traffic{Waits: waits}}
}

func unresponsive(number int, state monitor.State) monitor.Snapshot {
	return monitor.Snapshot{Format: monitor.Format, Process: process(number), State: state}
}

func needs(need monitor.Need, peer int) monitor.Wait {
	return monitor.Wait{Peer: process(peer), Need: need, Seconds: 5}
}

func on(peer int) monitor.Wait { return needs(monitor.PeersSend, peer) }

func TestWaitsAreFollowedToTheirEnd(t *testing.T) {
	brief, otherMessage := on(0), on(0)
	brief.Seconds, otherMessage.Tag = 0.01, 1
	unanswered := monitor.Wait{Peer: wire.Process{Host: "node1"}, Need: monitor.Route, Seconds: 5}
	type job = []monitor.Snapshot
	for name, c := range map[string]struct {
		job  job
		want []string
	}{
		"healthy":                {job{rank(0), rank(1, brief)}, nil},
		"tree":                   {job{rank(0, on(1), on(2)), rank(1, on(3)), rank(2, on(3)), rank(3, brief)}, []string{"idle 3 holds 3"}},
		"cycle with a way out":   {job{rank(0, on(1)), rank(1, on(0), on(2)), rank(2)}, []string{"idle 2 holds 2"}},
		"cycle with a tail":      {job{rank(0, on(1)), rank(1, on(2)), rank(2, on(1))}, []string{"cycle 1 holds 2"}},
		"waits for itself":       {job{rank(0, on(0))}, []string{"cycle 0 holds 0"}},
		"surest first":           {job{rank(0, on(9), on(1), on(2)), rank(1), unresponsive(2, monitor.Silent)}, []string{"not answering 2 holds 1", "idle 1 holds 1", "missing 9 holds 1"}},
		"data is not delivered":  {job{rank(0, needs(monitor.Delivery, 1)), rank(1, on(0)), rank(2, on(1))}, []string{"network 1 holds 2"}},
		"no route to the idle":   {job{rank(0, needs(monitor.Route, 1)), rank(1)}, []string{"network 1 holds 1"}},
		"grant is not delivered": {job{rank(0, needs(monitor.PeersReceive, 1)), rank(1, on(0))}, []string{"network 1 holds 1"}},
		"tags disagree":          {job{rank(0, needs(monitor.PeersReceive, 1)), rank(1, otherMessage)}, []string{"cycle 0 holds 1"}},
		"stopped in mid-send":    {job{rank(0, needs(monitor.Delivery, 1)), unresponsive(1, monitor.Stopped)}, []string{"stopped 1 holds 1"}},
		"stopped before connect": {job{rank(0, unanswered), unresponsive(1, monitor.Stopped)}, []string{"stopped 1 holds 1"}},
		"second library waits":   {job{rank(0, on(1)), rank(1), rank(1, on(2)), rank(2)}, []string{"idle 2 holds 2"}},
	} {
		var got []string
		for _, f := range NewReport(c.job, time.Second).Blockers {
			got = append(got, fmt.Sprint(f.Cause, " ", f.Process.Rank, " holds ", f.Waiting))
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestALargeJobFitsTheScreen(t *testing.T) {
	job := []monitor.Snapshot{rank(0)}
	for i := 1; i < 4096; i++ {
		s := rank(i, on(i-1))
		s.Flows, s.Rails = []monitor.Flow{{Rail: "eth0", Peer: process(i - 1)}}, []monitor.Rail{{Name: "eth0", LinkDown: i == 4000}}
		job = append(job, s)
	}
	report := NewReport(job, time.Second)
	screen := report.Screen(Size{80, 24})
	assert.LessOrEqual(t, len(screen), 24)
	for _, line := range screen {
		assert.LessOrEqual(t, len(line), 80)
	}
	for _, text := range []string{"All 4095 others wait for rank 0", "(4090 more)", "link down", "PEER"} {
		assert.Contains(t, strings.Join(screen, "\n"), text)
	}
	assert.Equal(t, []string{"w"}, NewReport(job[:1], time.Second).Screen(Size{1, 1}))
}

func TestARailThatOneRankFindsSlowIsNotOK(t *testing.T) {
	first, second := rank(0), rank(0)
	second.Process.ID = "other"
	first.Rails = []monitor.Rail{{Name: "eth0", Watched: true}}
	second.Rails = []monitor.Rail{{Name: "eth0", Watched: true, SlowRoutes: []string{"node2 eth0", "node1\x1b eth0"}}}
	require.NoError(t, second.Clean())
	assert.Contains(t, NewReport([]monitor.Snapshot{first, second}, time.Second).Text(), `slow to node1\x1b eth0 and 1 more`)
}

func TestRatesNeedTwoSnapshotsOfOneProcess(t *testing.T) {
	at := func(number int, second int64, sent uint64) monitor.Snapshot {
		s := rank(number)
		s.Time, s.Flows = time.Unix(second, 0), []monitor.Flow{{Rail: "eth0", Peer: process(9), Sent: sent}}
		return s
	}
	later := []monitor.Snapshot{at(0, 12, 5e9), at(1, 12, 5e9)}
	SetRates([]monitor.Snapshot{at(0, 10, 2e9), unresponsive(1, monitor.Stopped)}, later)
	text := NewReport(later, time.Second).Text()
	assert.Regexp(t, `node0 rank 0 +eth0 +node9 rank 9 +1.5 GB +0 B +5 GB`, text)
	assert.Regexp(t, `node1 rank 1 +eth0 +node9 rank 9 +0 B +0 B +5 GB`, text)
}

func TestAReportKeepsItsJSON(t *testing.T) {
	report := NewReport([]monitor.Snapshot{rank(0, on(1)), unresponsive(1, monitor.Stopped)}, time.Second)
	report.Snapshots = nil
	text, err := json.Marshal(report)
	require.NoError(t, err)
	const first, second = `{"id": "id0", "host": "node0", "pid": 1, "rank": "0"}`, `{"id": "id1", "host": "node1", "pid": 1, "rank": "1"}`
	assert.JSONEq(t, `{"snapshots": null, "findings": [{
		"cause": "stopped", "process": `+second+`, "waiting": 1, "seconds": 5, "chain": [`+first+`, `+second+`],
		"summary": "rank 0 (node0:1) waits for rank 1 (node1:1), for 5.0 s now. It is stopped, by a signal or a debugger."}]}`, string(text))
}
