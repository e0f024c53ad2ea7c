// Package plugin is NCCL's view of weft in plain Go, the same for every version
// of the ABI: start-up, devices and their properties, and integer IDs for the
// objects that NCCL holds.
package plugin

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint"
	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/control"
	"weft/internal/fault"
	"weft/internal/host/cores"
	"weft/internal/host/netif"
	"weft/internal/log"
	"weft/internal/preflight"
	"weft/internal/survey"
	"weft/internal/sys/cenv"
	"weft/internal/wire"
	"weft/plugin/internal/handles"
)

// Name is what NCCL_NET selects.
const Name = "weft"

const (
	// drainTimeout is how long exit waits for peers to take completed sends.
	drainTimeout = 5 * time.Second
	// haltTimeout bounds the wait for weft's threads, one of which may be stuck.
	haltTimeout = 2 * time.Second
	// fenceTimeout likewise bounds the close of the back ends after a panic.
	fenceTimeout = 10 * time.Second
	// spareProcs is room in Go's scheduler for NCCL's threads and weft's
	// goroutines. A call into Go waits while all of it is taken.
	spareProcs = 24
)

// Plugin is the state of the process. It lasts from the first Init to exit.
type Plugin struct {
	log       log.Logger
	alert     log.Alerter
	start     sync.Once
	engine    atomic.Pointer[endpoint.Engine] // nil if weft offers no device
	protocols atomic.Pointer[protocols]       // likewise
	offered   []Properties                    // set before engine
	// passedOver says that NCCL may have read its settings before the first Init.
	passedOver atomic.Bool

	// stopped is why calls are no longer served: exit, or a panic.
	stopped atomic.Error
	// setUp is held for reading by every call that may enter a back end outside
	// its lanes, so that exit can wait for those.
	setUp sync.RWMutex
	// fenced waits for the fence that follows a panic.
	fenced func() error

	startup   startup
	monitor   monitoring
	agent     atomic.Pointer[survey.Agent] // nil until monitoring starts
	profiler  profiler
	lastClass atomic.Int64 // the traffic class last logged

	contexts  contexts
	listeners handles.Table[endpoint.Listener]
	senders   handles.Table[endpoint.SendComm]
	receivers handles.Table[endpoint.RecvComm]
	buffers   handles.Table[endpoint.Buffer]
}

// New returns a plugin that has yet to be initialised.
func New(logger log.Logger) *Plugin {
	p := &Plugin{monitor: monitoring{host: logger}, contexts: newContexts()}
	p.monitor.communicators = p.communicators
	p.log, p.alert, p.fenced = p.monitor.log, p.monitor.alert, sync.OnceValue(p.fence)
	return p
}

// Init reads the settings and finds the devices, once. It declines by offering
// no device, because some NCCL releases crash after a failed init. Each call makes
// NCCL_PROTO safe for the communicator that follows.
func (p *Plugin) Init() {
	p.start.Do(func() {
		p.monitor.started.Do(p.startMonitoring)
		defer p.serveSnapshots()
		if err := p.open(); err != nil {
			declined := advice.From(advice.NoDevice, fmt.Errorf("offers no device on %s: %w", hostname(), err))
			p.keep(declined)
			p.log.Logf(log.Error, "%v", declined)
			p.alert.Alertf(log.Error, "no device", "not in use on %s, so NCCL takes another network or fails: %v", hostname(), err)
		}
	})
	if protocols := p.protocols.Load(); protocols != nil {
		protocols.narrow()
	}
}

func (p *Plugin) open() error {
	p.warn(config.Misspelt(cenv.Names())...)
	settings, warnings, err := config.Load(cenv.Lookup)
	p.warn(warnings...)
	if err != nil {
		return err
	}
	interfaces, warnings, err := netif.Choose(settings)
	p.warn(warnings...)
	if err != nil {
		return err
	}
	alreadyLoaded := libfabricIsLoaded()
	chosen, err := p.chooseBackend(settings, interfaces)
	// A late setting may also be why libfabric failed.
	if alreadyLoaded && (chosen.name == "ofi" || err != nil || chosen.fallbacks != nil) {
		p.warnOfLateSettings()
	}
	if err != nil {
		return err
	}
	interfaces = slices.Concat(interfaces, chosen.management)
	workers := settings.Workers
	if workers == config.Auto {
		workers = workersFor(cores.PerRank(cenv.Lookup))
	}
	runtime.GOMAXPROCS(workers*(len(chosen.rails)+len(chosen.lastResort)) + spareProcs)
	plan, err := chosen.planDevices(settings, workers)
	if err != nil {
		return err
	}
	p.logWarnings(plan.warnings)
	if isWanted(settings.Net) {
		p.preset(plan.platform.PresetsFor(len(plan.devices), func() int { return len(plan.topology.machine().GPUs()) }))
		for _, file := range plan.topology.own {
			p.set(file)
		}
	}
	protocols := p.newProtocols(settings, plan)
	p.protocols.Store(protocols)

	identity := wire.Identity{Host: hostname(), Release: config.Release, Versions: wire.Spoken()}
	engine := endpoint.New(endpoint.Config{
		Host: identity.Host, Process: p.monitor.process, Workers: workers, Log: p.log, Alert: p.alertOfEngine, Guard: p.Panicked, Failover: settings.Failover,
		ConnectTimeout: settings.ConnectTimeout, OutageTimeout: settings.OutageTimeout, StallTimeout: settings.StallTimeout,
		SilenceTimeout: settings.SilenceTimeout, Site: control.Site(),
		Channel: func(host control.Host) control.Channel {
			node := control.NewNode(control.Config{
				Identity: identity, Interfaces: controlInterfaces(settings, interfaces, chosen.rails), Ports: settings.Ports,
				DialTimeout: settings.ConnectTimeout, OutageTimeout: settings.OutageTimeout, SilenceTimeout: settings.SilenceTimeout,
				Log: p.log, Alert: p.alert, Guard: p.Panicked, Notes: p.agent.Load(),
			}, host)
			p.agent.Load().UseSessions(node)
			return node
		},
	}, plan.specs)
	p.offered = chosen.describeDevices(settings, plan, engine.Devices())
	p.engine.Store(engine)
	if settings.Failover {
		p.watchLinks()
	}
	var details string
	if value := protocols.narrow(); value != "" {
		details = ", set NCCL_PROTO=" + value
		p.startup.update(func(s *preflight.Startup) { s.Protocols = value })
	}
	p.logStartup(chosen, engine.Devices(), details+", "+describeFailover(settings, plan, protocols.current()))
	p.checkJob(settings, chosen, plan.topology.machine)
	return nil
}

// workersFor leaves half of the cores to NCCL's proxy thread and the program; more
// workers cost more CPU for a byte than they gain. With fewer than two workers there is nothing to gain.
func workersFor(cores int) int {
	const most = 6
	if cores < 4 {
		return 0
	}
	return min(cores/2, most)
}

func (p *Plugin) logStartup(chosen backend, devices []*endpoint.Device, details string) {
	names := make([]string, len(devices))
	for i, device := range devices {
		names[i] = device.Name()
	}
	workers := devices[0].Workers()
	name := chosen.name
	if chosen.provider != "" {
		name += ", provider " + chosen.provider
	}
	summary := fmt.Sprintf("version %s, back end %s, devices %s, lanes %d a rail (%d with workers)%s",
		config.Release, name, strings.Join(names, " "), 1+workers, workers, details)
	p.log.Infof("%s", summary)
	p.startup.update(func(s *preflight.Startup) {
		s.Summary, s.Backend, s.Fabric = summary, config.Backend(chosen.name), transportName(chosen.rails[0].Info())
	})
}

func (p *Plugin) logWarnings(warnings []string) {
	for _, warning := range warnings {
		p.log.Warnf("%s", warning)
	}
}

func hostname() string {
	name, err := os.Hostname()
	if err != nil {
		return "this host"
	}
	name, _, _ = strings.Cut(name, ".")
	return name
}

// Report logs the cause of a failed call, once, and returns its kind.
func (p *Plugin) Report(err error) fault.Kind {
	kind := fault.KindOf(err)
	if !fault.FirstReport(err) {
		return kind
	}
	failed, isComm := errors.AsType[endpoint.CommError](err)
	p.monitor.logAbout(connectionOf(failed), log.Error, log.Printable(err.Error()))
	// A peer that is lost fails many connections, each with a message of its own.
	summary, cause := "a network call failed", fault.Pattern(err)
	if isComm && kind == fault.Remote {
		summary, cause = "lost its connection with "+failed.PeerHost, "lost "+failed.PeerHost
	} else if kind == fault.Usage {
		summary = "refused"
	}
	p.alert.Alertf(log.Error, cause, "%s: %v", summary, err)
	return kind
}
