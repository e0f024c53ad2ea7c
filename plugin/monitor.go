package plugin

import (
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/log"
	"weft/internal/monitor"
	"weft/internal/sys/cenv"
	"weft/internal/wire"
)

// flushTimeout is how long exit waits for the disk to take the last events.
const flushTimeout = 2 * time.Second

var eventKinds = map[log.Level]string{
	log.Warn: monitor.KindWarning, log.Stall: monitor.KindStall, log.Failover: monitor.KindFailover, log.Outage: monitor.KindFailover,
	log.Recovery: monitor.KindRecovery, log.Error: monitor.KindError,
}

// monitoring sees every line on its way to NCCL, which may hide it, and keeps the
// warnings for weft top and the event log.
type monitoring struct {
	host     log.Logger
	settings config.Settings                 // set by start
	readings []config.Reading                // likewise
	process  wire.Process                    // likewise
	job      string                          // likewise
	server   *monitor.Server                 // likewise
	console  atomic.Pointer[monitor.Console] // nil unless alerts are to be printed
	// The network and the profiler share both steps, and either may come first.
	started, offered sync.Once
	// communicators gives the event log the last calls.
	communicators func() []monitor.Communicator
	nics          nicCounters

	mu             sync.Mutex
	events         *monitor.EventLog // nil if none is asked for
	stalls, errors uint64
	recent         []monitor.Notice
}

func (m *monitoring) log(level log.Level, line string) {
	m.logAbout(monitor.Connection{Waits: level == log.Outage}, level, line)
}

func (m *monitoring) logAbout(c monitor.Connection, level log.Level, line string) {
	if level != log.Info {
		m.remember(eventKinds[level], line)
		if events := m.eventLog(); events != nil {
			events.RecordAbout(c, eventKinds[level], line)
		}
		level = log.Warn
	}
	m.host(level, line)
}

func (m *monitoring) alert(level log.Level, cause, line string) {
	if console := m.console.Load(); console != nil {
		console.Alert(level, cause, line)
	}
}

// showsWarnings reads NCCL_DEBUG as NCCL does.
func showsWarnings() bool {
	level, _ := cenv.Lookup("NCCL_DEBUG")
	return slices.Contains([]string{"WARN", "INFO", "ABORT", "TRACE"}, strings.ToUpper(level))
}

// remember keeps a warning for weft top.
func (m *monitoring) remember(kind, line string) {
	notice := monitor.Notice{Time: time.Now(), Kind: kind, Message: log.Excerpt(line, monitor.MaxNotice)}
	m.mu.Lock()
	defer m.mu.Unlock()
	switch kind {
	case monitor.KindStall:
		m.stalls++
	case monitor.KindError:
		m.errors++
	}
	m.recent = append(m.recent[max(len(m.recent)+1-monitor.MaxRecent, 0):], notice)
}

// start comes before all else, so that the log holds why weft declines.
func (m *monitoring) start() {
	m.settings, m.readings = config.Read(cenv.Lookup)
	m.process, m.job = monitor.Self(hostname(), cenv.Lookup), monitor.JobID(cenv.Lookup)
	if isWanted(m.settings.Net) {
		m.openConsole()
	}
	if m.settings.EventDir == "" {
		return
	}
	failed := func(err error) {
		log.Logger(m.log).Warnf("%s cannot be used on %s, so events are not recorded: %v",
			config.Show(config.EnvEventDir, m.settings.EventDir), m.process.Host, err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.events = monitor.OpenEventLog(m.settings.EventDir, monitor.Source{Process: m.process, Job: m.job, Communicators: m.communicators}, failed, failed)
}

func (m *monitoring) openConsole() {
	if m.settings.Stderr && !showsWarnings() {
		m.console.CompareAndSwap(nil, monitor.NewConsole(unix.Stderr))
	}
}

func (m *monitoring) flush() {
	if console := m.console.Load(); console != nil {
		console.Flush(monitor.ConsoleTimeout)
	}
	if events := m.eventLog(); events != nil {
		events.RecordExit()
		events.Flush(flushTimeout)
	}
}

// serveSnapshots comes last, so that it takes no descriptor that start-up needs.
// The server lasts as long as the process, and its failure never fails the job.
func (p *Plugin) serveSnapshots() {
	p.monitor.offered.Do(func() {
		if err := p.monitor.server.Offer(); err != nil {
			p.log.Infof("weft top will not see this process: %v", err)
		}
	})
}

func (p *Plugin) snapshotWithNICs() monitor.Snapshot {
	s := p.snapshot()
	p.monitor.nics.fill(&s.Traffic, p.log)
	return s
}

func (p *Plugin) snapshot() (s monitor.Snapshot) {
	if engine := p.engine.Load(); engine != nil {
		s.Traffic = engine.Snapshot()
	}
	s.Communicators, s.Verdicts = p.communicators(), p.agent.Load().Reported()
	m := &p.monitor
	m.mu.Lock()
	defer m.mu.Unlock()
	s.Job, s.Stalls, s.Errors, s.Recent = m.job, m.stalls, m.errors, slices.Clone(m.recent)
	return s
}
