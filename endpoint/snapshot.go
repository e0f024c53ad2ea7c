package endpoint

import (
	"cmp"
	"maps"
	"slices"

	"weft/endpoint/internal/flow"
	"weft/endpoint/internal/route"
	"weft/internal/monitor"
	"weft/internal/wire"
)

// Snapshot describes the engine's traffic. It locks one comm at a time and no
// lane, so traffic goes on.
func (e *Engine) Snapshot() monitor.Traffic {
	comms, oldest := e.comms.list(), oldestWaits{}
	for _, c := range comms {
		c.flushCounters()
		c.locked(func() { c.addWaitsLocked(oldest) })
	}
	traffic := monitor.Traffic{Comms: len(comms), Rails: e.railHealth(), Flows: e.totals.list(), Links: e.readLinks()}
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

func (c *comm) addWaitsLocked(oldest oldestWaits) {
	if c.life.isSealed() {
		return
	}
	now, via := c.engine.now(), c.viaLocked()
	add := func(need monitor.Need, w flow.Wait) {
		oldest.add(monitor.Wait{
			Peer: c.counters.peer, Need: need, Via: via, Comm: c.number, Count: 1,
			Seconds: max(now.Sub(w.Since).Seconds(), 0), Tag: w.Key.Tag, Seq: w.Key.Seq, Bytes: w.Bytes,
		})
	}
	switch end := c.role.(type) {
	case *RecvComm:
		end.flow.Waits(now, func(w flow.Wait) { add(monitor.PeersSend, w) })
	case *SendComm:
		if !c.connected.Load() {
			add(monitor.Route, flow.Wait{Since: end.createdAt})
		}
		end.flow.Waits(now, func(w flow.Wait) { add(end.needLocked(w), w) })
	}
}

func (s *SendComm) needLocked(w flow.Wait) monitor.Need {
	switch {
	case !s.primaryIsUpLocked():
		return monitor.Route
	case w.Matched:
		return monitor.Delivery
	}
	return monitor.PeersReceive
}

func (c *comm) viaLocked() string {
	if c.sends && c.primary != nil {
		return c.primary.timing.Route.String()
	}
	return c.device.Name()
}

func (e *Engine) railHealth() []monitor.Rail {
	var failed []route.ID
	e.withHealth(func(health *route.Health) { failed = health.Failed() })
	return each(e.rails, func(r *rail) monitor.Rail {
		var routes []string
		for _, id := range failed {
			if id.Link == &r.link {
				routes = append(routes, id.Peer.Host+" "+id.PeerRail)
			}
		}
		slices.Sort(routes)
		return monitor.Rail{
			Name: r.Info.Name, Watched: e.config.Failover, LinkDown: r.link.Down(), SpeedMbps: r.Info.SpeedMbps,
			FailedRoutes: slices.Compact(routes), SlowRoutes: e.totals.shares.slowFrom(&r.link),
		}
	})
}
