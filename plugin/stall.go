package plugin

// This process's part in finding the rank that a stuck job waits for.

import (
	"fmt"
	"time"

	"weft/internal/log"
	"weft/internal/monitor"
	"weft/internal/survey"
)

// startMonitoring comes before all else, for the network or the profiler. It opens no descriptor.
func (p *Plugin) startMonitoring() {
	p.monitor.start()
	// Nothing here touches a transfer, so a failure never fails the job.
	failed := func(err error) { p.log.Warnf("weft top and the reports of stuck jobs will miss this process: %v", err) }
	var agent *survey.Agent
	p.monitor.server = monitor.NewServer(p.monitor.process, monitor.Answers{
		Snapshot: p.snapshotWithNICs,
		Note:     func(note []byte) { agent.HandleLocal(note) },
		Job:      func(reply func([]byte)) { agent.Gather(reply) },
	}, failed)
	agent = survey.NewAgent(&surveyed{plugin: p}, p.monitor.server.Address, p.monitor.settings.StallTimeout, failed)
	p.agent.Store(agent)
}

// alertOfEngine leaves a stalled transfer to the job's one report, where there can be one.
func (p *Plugin) alertOfEngine(level log.Level, cause, line string) {
	if level != log.Stall || !p.agent.Load().Suspect() {
		p.alert(level, cause, line)
	}
}

// surveyed implements survey.Process.
type surveyed struct {
	plugin *Plugin
	lines  int
}

func (s *surveyed) Snapshot() monitor.Snapshot {
	return s.plugin.monitor.server.Stamp(s.plugin.snapshot())
}

func (s *surveyed) ReadNICs(traffic *monitor.Traffic) {
	s.plugin.monitor.nics.fill(traffic, s.plugin.log)
}

func (s *surveyed) LastCall() (count uint64, age time.Duration) { return s.plugin.lastCall() }

func (s *surveyed) RecordCalls() {
	if events := s.plugin.monitor.eventLog(); events != nil {
		events.RecordCalls()
	}
}

func (s *surveyed) Report(v monitor.Verdict, others int) {
	if events := s.plugin.monitor.eventLog(); events != nil {
		events.RecordVerdict(v)
	}
	if others > 0 {
		v.Summary += fmt.Sprintf(" weft top --job shows %d more.", others)
	}
	s.print(monitor.KindVerdict, log.Stall, v.Summary)
}

func (s *surveyed) ReportEnd(line string) {
	if events := s.plugin.monitor.eventLog(); events != nil {
		events.Record(monitor.KindResumed, line)
	}
	s.print(monitor.KindResumed, log.Recovery, line)
}

// print numbers its causes, as a job may wait for the same thing twice.
func (s *surveyed) print(kind string, level log.Level, line string) {
	m := &s.plugin.monitor
	s.lines++
	m.remember(kind, line)
	m.host.Warnf("%s", line)
	s.plugin.alert.Alertf(level, fmt.Sprint("wait ", s.lines), "%s", line)
}
