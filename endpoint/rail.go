package endpoint

import (
	"cmp"
	"net/netip"
	"slices"

	"weft/endpoint/internal/mr"
	"weft/endpoint/internal/poll"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
	"weft/internal/wire"
)

// rail is the engine's side of a transport.Rail.
type rail struct {
	*mr.Rail
	backend transport.Rail
	lanes   *poll.Rail
	pool    *mr.Pool
	link    route.Link
}

// addRail passes over a rail that the engine has already.
func (e *Engine) addRail(backend transport.Rail) {
	if slices.ContainsFunc(e.rails, func(r *rail) bool { return r.backend == backend }) {
		return
	}
	e.rails = append(e.rails, &rail{
		Rail: mr.NewRail(backend, len(e.rails), &e.threads), backend: backend,
		lanes: poll.NewRail(&e.threads, backend), link: route.Link{Name: backend.Info().Name, Sockets: backend.Info().KernelRoutes},
	})
}

// describe gives the rail's present state.
func (r *rail) describe() wire.Rail {
	described := wire.Rail{Name: r.Info.Name, Transport: r.Info.Transport, Down: r.link.Down()}
	if locator, locates := r.backend.(transport.Locator); locates {
		described.Attachment = locator.Attachment()
	}
	described.SpeedMbps = cmp.Or(described.SpeedMbps, r.Info.SpeedMbps)
	return described
}

func (r *rail) egress(peer netip.Addr) (egress transport.Egress) {
	if locator, locates := r.backend.(transport.Locator); locates {
		egress = locator.Egress(peer)
	}
	return egress
}

func (r *rail) takesGPU() bool { return r.Info.GPU || r.Info.DMABuf }

// workersOn returns how many workers a rail may run.
func (e *Engine) workersOn(r *rail) int {
	if r.Info.CopiesOnCPU {
		return e.config.Workers
	}
	return 0
}

func (e *Engine) railsOf(backends []transport.Rail) (rails []*rail) {
	for _, backend := range backends {
		rails = append(rails, e.rails[slices.IndexFunc(e.rails, func(r *rail) bool { return r.backend == backend })])
	}
	return rails
}

func (e *Engine) watchLinks() {
	for _, r := range e.rails {
		if watcher, watches := r.backend.(transport.LinkWatcher); watches {
			watcher.WatchLink(func(isUp bool) { e.LinkChanged(r.Info.Name, isUp) })
		}
	}
}

// LinkChanged tells the engine that the named rail has lost or regained its
// link, which spares its comms the wait for silence.
func (e *Engine) LinkChanged(name string, isUp bool) {
	i := slices.IndexFunc(e.rails, func(r *rail) bool { return r.Info.Name == name })
	if i < 0 || !e.config.Failover {
		return
	}
	if wasDown := e.rails[i].link.SetDown(!isUp); wasDown != isUp {
		return
	}
	for _, c := range e.comms.list() {
		if isUp {
			c.linkRegained(e.rails[i])
		} else {
			c.linkLost(e.rails[i])
		}
	}
}

func (c *comm) linkRegained(r *rail) {
	c.locked(func() {
		if c.failover && c.life.isOpen() && slices.Contains(c.rails, r) {
			c.role.linkUpLocked(r)
		}
	})
}

func (c *comm) linkLost(r *rail) {
	var failover bool
	c.locked(func() {
		if failover = c.failover; failover {
			c.leaveRailLocked(r, route.ErrLinkDown)
		}
	})
	if receiver, receives := c.role.(*RecvComm); receives && failover {
		receiver.flusher.CloseLoop(r.Rail, route.ErrLinkDown)
	}
}
