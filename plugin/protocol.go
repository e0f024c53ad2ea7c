package plugin

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/gdr/gpu"
	"weft/internal/log"
	"weft/internal/protocol"
	"weft/internal/sys/cenv"
	"weft/ofi"
	"weft/plugin/rails"
)

// protocols follows NCCL_PROTO, which NCCL reads anew for each communicator, and
// which a program may change in between. NCCL connects late, and does not always
// say for which communicator, so a connection must be safe for each value that it may run under.
type protocols struct {
	network protocol.Network
	// readOnly is for a job that has chosen another network.
	readOnly bool
	warn     func(...advice.Notice)
	alert    log.Alerter

	mu     sync.Mutex
	parsed bool   // terms is set
	value  string // what terms were made of
	terms  protocol.Terms
	// history includes the terms of every value so far. withoutInit includes those of
	// communicators that had no init of their own.
	history, withoutInit protocol.Terms
	logged               map[string]bool
}

func (p *Plugin) newProtocols(settings config.Settings, plan devicePlan) *protocols {
	network := protocol.Network{Host: hostname(), Name: transportName(plan.nics[0]), Arch: runtime.GOARCH, Tuning: plan.platform.Tuning(cenv.Lookup)}
	if loaded := gpu.Loaded(); loaded != nil {
		network.Vendor = loaded.Vendor()
	}
	for _, d := range plan.devices {
		network.TakesGPU = network.TakesGPU || transport.TakesGPU(rails.Pick(d.Rails, plan.nics))
	}
	for _, nic := range plan.nics {
		if nic.Tears >= transport.TearsLines {
			network.Unsafe |= protocol.LL128
		}
		if nic.Tears >= transport.TearsWords {
			network.Unsafe |= protocol.LL
		}
	}
	// TCP can store LL128's lines in order. That is slower, and so only for a host that
	// must run what its RDMA peers run.
	if plan.standsIn && !ofi.RulesOutLL128(settings) {
		network.Unsafe &^= protocol.LL128
	}
	if network.Unsafe == 0 && plan.spread != "" {
		network.Unsafe, network.Name = protocol.LL128, plan.spread+", whose rails are not all near one GPU"
	}
	return &protocols{network: network, readOnly: !isWanted(settings.Net), warn: p.warn, alert: p.alert, logged: map[string]bool{}}
}

// isWanted is false if NCCL will load weft only to pass over it.
func isWanted(net string) bool { return net == "" || strings.EqualFold(net, Name) }

// transportName picks the provider out of a name such as ofi/efa/rdm/write. A name
// with no provider is the back end's.
func transportName(nic transport.RailInfo) string {
	backend, rest, _ := strings.Cut(nic.Transport, "/")
	name, _, _ := strings.Cut(rest, "/")
	return cmp.Or(name, backend)
}

// narrow is for init, which precedes NCCL's reading of the variable. It returns the
// value that it set, if any.
func (p *protocols) narrow() (set string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.narrowLocked()
}

// narrowIfChanged is for getProperties. NCCL calls that before it reads the variable
// even without an init: up to 2.27, and for a split that shares its parent's resources.
func (p *protocols) narrowIfChanged() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if value, _ := cenv.Lookup(config.EnvProto); value != p.value {
		p.narrowLocked()
		p.withoutInit = p.withoutInit.Including(p.currentLocked())
	}
}

func (p *protocols) narrowLocked() (set string) {
	if p.readOnly {
		return ""
	}
	// If the variable cannot be set, the terms refuse connections.
	if change, wanted := p.network.Narrow(cenv.Lookup); wanted && cenv.Set(config.EnvProto, change.To) == nil {
		if set = change.To; change.Removed != 0 && p.isNewLocked(change.From) {
			from, to, n := config.Show(config.EnvProto, change.From), config.Quote(change.To), p.network
			narrowed := advice.Notice{
				Kind: advice.Narrowed, Cure: advice.Set(config.EnvProto, change.To).Between("", " yourself, and this line goes away"),
				Text: fmt.Sprintf("narrowed %s to %s on %s: %v may corrupt data over %s", from, to, n.Host, change.Removed, n.Name),
			}
			p.warn(narrowed)
			p.alert.Alertf(log.Warn, from, "%v", narrowed)
		}
	}
	if refusal := p.currentLocked().Refusal; refusal != nil && p.isNewLocked(refusal.Error()) {
		p.warn(advice.From(advice.Unsafe, fmt.Errorf("a job on one host can run, but %w", refusal)))
	}
	return set
}

func (p *protocols) isNewLocked(message string) bool {
	seen := p.logged[message]
	p.logged[message] = true
	return !seen
}

// ofConnection takes the terms of a connection's context, or nil if it has none.
func (p *protocols) ofConnection(own *protocol.Terms) protocol.Terms {
	p.mu.Lock()
	defer p.mu.Unlock()
	if own != nil {
		return own.Including(p.withoutInit)
	}
	return p.currentLocked().Including(p.history)
}

// current returns the terms of the variable as it is now. NCCL reads the others only once.
func (p *protocols) current() protocol.Terms {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.currentLocked()
}

func (p *protocols) currentLocked() protocol.Terms {
	if value, _ := cenv.Lookup(config.EnvProto); !p.parsed || value != p.value {
		p.parsed, p.value, p.terms = true, value, p.network.Terms(cenv.Lookup)
		p.history = p.history.Including(p.terms)
	}
	return p.terms
}
