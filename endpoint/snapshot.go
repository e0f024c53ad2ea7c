package endpoint

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// Snapshot describes the engine's traffic. It locks one comm at a time and no
// lane, so traffic goes on.
func (e *Engine) Snapshot() monitor.Traffic {
	comms, oldest := e.openComms(), oldestWaits{}
	for _, c := range comms {
		c.bankTally()
		for _, w := range c.summariseWaits(e.now()) {
			oldest.add(w)
		}
	}
	traffic := monitor.Traffic{Comms: len(comms), Rails: e.railHealth(), Flows: e.totals.list()}
	slices.SortFunc(traffic.Flows, func(a, b monitor.Flow) int { return cmp.Or(a.Peer.Compare(b.Peer), cmp.Compare(a.Rail, b.Rail)) })
	traffic.Waits = slices.SortedFunc(maps.Values(oldest), func(a, b monitor.Wait) int {
		return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), a.Peer.Compare(b.Peer), cmp.Compare(a.Need, b.Need))
	})
	return traffic
}

type waitKey struct {
	peer wire.Process
	need monitor.Need
}

type oldestWaits map[waitKey]monitor.Wait

func (o oldestWaits) add(w monitor.Wait) {
	key := waitKey{w.Peer, w.Need}
	known, found := o[key]
	count := known.Count + w.Count
	if !found || w.Seconds > known.Seconds {
		known = w
	}
	known.Count = count
	o[key] = known
}

// summariseWaits returns the comm's oldest wait of each need.
func (c *comm) summariseWaits(now time.Time) (oldest []monitor.Wait) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.sealed {
		return nil
	}
	c.waits(func(w wait) {
		w.date(now)
		i := slices.IndexFunc(oldest, func(known monitor.Wait) bool { return known.Need == w.need })
		if i < 0 {
			i, oldest = len(oldest), append(oldest, monitor.Wait{Peer: c.peerProcess(), Need: w.need, Via: c.via(), Comm: c.number})
		}
		o := &oldest[i]
		if age := now.Sub(*w.since).Seconds(); o.Count == 0 || age > o.Seconds {
			o.Seconds, o.Tag, o.Seq, o.Bytes = max(age, 0), w.key.Tag, w.key.Seq, w.bytes
		}
		o.Count++
	})
	return oldest
}

func (c *comm) via() string {
	if c.sends && c.primary != nil {
		return c.primary.route.String()
	}
	return c.device.Name()
}

func (e *Engine) railHealth() []monitor.Rail {
	rails := make([]monitor.Rail, len(e.rails))
	for i, r := range e.rails {
		rails[i] = monitor.Rail{Name: r.info.Name, Watched: e.config.Failover, LinkDown: r.linkDown.Load()}
	}
	for _, r := range e.routes.failed() {
		rail := &rails[r.rail.index]
		rail.FailedRoutes = append(rail.FailedRoutes, fmt.Sprintf("%s %s", r.peer.Host, r.peerRail))
	}
	for i := range rails {
		slices.Sort(rails[i].FailedRoutes)
		rails[i].FailedRoutes = slices.Compact(rails[i].FailedRoutes)
	}
	return rails
}

// failed leaves out routes between unlike rails that never worked: on many
// fabrics they are not meant to.
func (b *routeBook) failed() (routes []route) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for r, h := range b.of {
		if h.down && (h.failures > 0 || r.peerRail == r.rail.info.Name) {
			routes = append(routes, r)
		}
	}
	return routes
}
