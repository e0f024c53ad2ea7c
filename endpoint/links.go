package endpoint

import (
	"cmp"
	"errors"
	"slices"

	"weft/endpoint/transport"
)

var errLinkDown = errors.New("the local link is down. Check its cable or switch port")

func (e *Engine) watchLinks() {
	for _, r := range e.rails {
		if watcher, watches := r.backend.(transport.LinkWatcher); watches {
			watcher.WatchLink(func(isUp bool) { e.LinkChanged(r.info.Name, isUp) })
		}
	}
}

// LinkChanged tells the engine that the named rail has lost or regained its
// link, which spares its comms the wait for silence.
func (e *Engine) LinkChanged(name string, isUp bool) {
	i := slices.IndexFunc(e.rails, func(r *rail) bool { return r.info.Name == name })
	if i < 0 || !e.config.Failover {
		return
	}
	r := e.rails[i]
	if wasDown := r.linkDown.Swap(!isUp); isUp || wasDown {
		return
	}
	comms := e.openComms()
	slices.SortFunc(comms, func(a, b *comm) int { return cmp.Compare(a.number, b.number) })
	for _, c := range comms {
		var failover bool
		c.locked(func() {
			if failover = c.failover; failover {
				for _, p := range c.paths {
					if p.lane.rail == r {
						c.pathDown(p, errLinkDown)
					}
				}
			}
		})
		if failover {
			c.role.lostLink()
		}
	}
}
