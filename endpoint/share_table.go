package endpoint

import (
	"slices"
	"sync"
	"time"

	"weft/endpoint/internal/route"
	"weft/endpoint/internal/share"
	"weft/internal/wire"
)

// hostRoute names a route to any process of a host.
type hostRoute struct {
	link           *route.Link
	host, peerRail string
}

// shareTable holds what all comms know of their routes' speeds. No other lock is taken under its own.
type shareTable struct {
	mu     sync.Mutex
	routes map[hostRoute]*share.Route
	judges map[[wire.MaxRails]*share.Route]*share.Judge
}

// join gives a comm the judge of its routes, and their limits.
func (t *shareTable) join(sh *shares, ratedMbps []int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.routes == nil {
		t.routes, t.judges = map[hostRoute]*share.Route{}, map[[wire.MaxRails]*share.Route]*share.Judge{}
	}
	var routes [wire.MaxRails]*share.Route
	for i, r := range sh.routes {
		key := hostRoute{r.Link, r.Peer.Host, r.PeerRail}
		if t.routes[key] == nil {
			t.routes[key] = share.NewRoute(ratedMbps[i])
		}
		routes[i] = t.routes[key]
	}
	if t.judges[routes] == nil {
		t.judges[routes] = share.NewJudge(routes[:len(sh.routes)])
	}
	sh.judge = t.judges[routes]
	sh.quota.Follow(sh.judge.Routes())
}

// add hands in a comm's sample, and gives the comm the new limits.
func (t *shareTable) add(sh *shares, now time.Time) []share.Finding {
	t.mu.Lock()
	defer t.mu.Unlock()
	news := sh.judge.Add(now, &sh.sample)
	sh.quota.Follow(sh.judge.Routes())
	return news
}

// follow gives a comm that has no sample the present limits.
func (t *shareTable) follow(sh *shares) {
	t.mu.Lock()
	defer t.mu.Unlock()
	sh.quota.Follow(sh.judge.Routes())
}

// slowFrom names the peers' rails that are slow to reach by link.
func (t *shareTable) slowFrom(link *route.Link) (names []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, r := range t.routes {
		if key.link == link && r.Slow() {
			names = append(names, key.host+" "+key.peerRail)
		}
	}
	slices.Sort(names)
	return names
}
