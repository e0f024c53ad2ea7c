package endpoint

import (
	"cmp"
	"errors"
	"slices"
)

// maxStandbys bounds the routes to try, and the rails that GPU memory is
// registered on in advance.
const maxStandbys = 3

var errLinkDown = errors.New("the local link is down. Check its cable or switch port")

// assignStandbys gives each device the rails that follow its own, as far as
// they can do its work. Equal hosts thus agree on the order.
func (e *Engine) assignStandbys() {
	for _, d := range e.devices {
		last := d.rails[len(d.rails)-1]
		for step := 1; step < len(e.rails); step++ {
			r := e.rails[(last.index+step)%len(e.rails)]
			if len(d.standbys) < maxStandbys && !slices.Contains(d.rails, r) && d.canStandBy(r.info) {
				d.standbys = append(d.standbys, r)
			}
		}
	}
}

func (d *Device) canStandBy(spare RailInfo) bool {
	own := d.rails[0].info
	byAddress, byDescriptor := d.GPUMethods()
	return spare.Transport == own.Transport && spare.MaxMessage >= own.MaxMessage && spare.Software == own.Software &&
		(spare.GPU || !byAddress) && (spare.DMABuf || !byDescriptor)
}

func (e *Engine) watchLinks() {
	for _, r := range e.rails {
		if watcher, watches := r.backend.(LinkWatcher); watches {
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
		c.locked(func() {
			for _, p := range c.paths {
				if p.lane.rail == r && c.failover {
					c.pathDown(p, errLinkDown)
				}
			}
		})
	}
}
