package endpoint

import (
	"slices"

	"weft/endpoint/internal/mr"
	"weft/endpoint/internal/poll"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
)

// rail is the engine's side of a transport.Rail.
type rail struct {
	*mr.Rail
	backend transport.Rail
	lanes   *poll.Rail
	pool    *mr.Pool
	link    route.Link
}

func (e *Engine) addRail(backend transport.Rail) {
	e.rails = append(e.rails, &rail{
		Rail: mr.NewRail(backend, len(e.rails)), backend: backend,
		lanes: poll.NewRail(&e.threads, backend), link: route.Link{Name: backend.Info().Name},
	})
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
	if wasDown := e.rails[i].link.SetDown(!isUp); isUp || wasDown {
		return
	}
	for _, c := range e.comms.list() {
		c.linkLost(e.rails[i])
	}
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
