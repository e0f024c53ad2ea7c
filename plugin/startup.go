package plugin

// What start-up decides and finds is logged, and kept as data for weft doctor.

import (
	"slices"
	"sync"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/topo"
	"weft/internal/log"
	"weft/internal/platform"
	"weft/internal/preflight"
	"weft/internal/sys/cenv"
)

// startup holds the record. A later Init may add to it.
type startup struct {
	mu     sync.Mutex
	record preflight.Startup
}

func (s *startup) update(change func(*preflight.Startup)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.record)
}

// Startup returns the record so far.
func (p *Plugin) Startup() (record preflight.Startup) {
	p.startup.update(func(s *preflight.Startup) { record = *s })
	return record
}

func (p *Plugin) logPreset(preset platform.Preset) {
	p.startup.update(func(s *preflight.Startup) { s.Presets = append(s.Presets, preset) })
	p.log.Infof("set %s=%s: %s", preset.Name, preset.Value, preset.Why)
}

// keep records a notice that the caller logs.
func (p *Plugin) keep(notice advice.Notice) {
	p.startup.update(func(s *preflight.Startup) { s.Notices = append(s.Notices, notice) })
}

// warn records and logs notices, and prints those that will end the job.
func (p *Plugin) warn(notices ...advice.Notice) {
	for _, notice := range notices {
		p.keep(notice)
		p.log.Warnf("%v", notice)
		if slices.Contains([]advice.Kind{advice.PartitionKey, advice.Value, advice.GraphFile, advice.Bootstrap}, notice.Kind) {
			p.alertOf(notice)
		}
	}
}

func (p *Plugin) alertOf(notice advice.Notice) {
	p.alert.Alertf(log.Warn, notice.Text, "the job may fail on %s: %v", hostname(), notice)
}

// checkJob comes last, when the variables are as NCCL will read them.
func (p *Plugin) checkJob(settings config.Settings, chosen backend, machine func() *topo.Machine) {
	job := preflight.Job{Env: config.Environment{}, ReadFile: topo.ReadRegularFile, Machine: machine}
	for _, name := range cenv.Names() {
		value, _ := cenv.Lookup(name)
		job.Env[name] = config.Variable{Value: value}
	}
	record := p.Startup()
	if record.Has(advice.Unsafe) {
		delete(job.Env, config.EnvProto) // it has had its warning
	}
	if isWanted(settings.Net) {
		for _, device := range p.offered {
			job.Devices = append(job.Devices, preflight.Device{Name: device.Name, Port: device.Port})
		}
	}
	for _, notice := range slices.Concat(job.Check(), job.CheckTopologyFile(), netif.CheckBootstrap(settings, cenv.Lookup)) {
		if notice.Kind == advice.Risk { // the job may well be one that it does not hit
			p.log.Infof("%v", notice)
		} else {
			p.warn(notice)
		}
	}
	for _, notice := range record.Notices {
		if notice.Kind == advice.Timeout && chosen.name == string(config.BackendIB) {
			p.alertOf(notice)
		}
	}
}
