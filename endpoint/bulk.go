package endpoint

// The sender dials bulk paths when its first large message is granted, and
// drops them when it has had none for a while. Until they are up, and if they
// never are, the primary path carries the pieces.

import (
	"fmt"
	"slices"
	"time"
)

// bulkLinger bridges the gap between two training steps.
const bulkLinger = 5 * time.Second

// place says where a path runs.
type place struct {
	route route
	lane  int
}

type bulk struct {
	plan      []place
	wanted    bool
	dialed    bool
	idle      time.Duration
	workersUp int
	turn      int
	warned    bool
}

// planBulk lists the paths to have beside a primary on this route.
func (s *SendComm) planBulk(primary route) {
	routes := []route{primary}
	if slices.Contains(s.homeRoutes(), primary) {
		for _, r := range s.homeRoutes() {
			if r != primary && !slices.Contains(s.avoided, r) {
				routes = append(routes, r)
			}
		}
	}
	workers := min(s.device.Workers(), s.peerWorkers)
	for i, r := range routes {
		for worker := 1; worker <= workers; worker++ {
			s.bulk.plan = append(s.bulk.plan, place{r, worker})
		}
		if workers <= 0 {
			// The first route has the primary already.
			for range r.rail.info.ExtraPaths + min(i, 1) {
				s.bulk.plan = append(s.bulk.plan, place{r, callerLane})
			}
		}
	}
}

func (s *SendComm) wantBulk() {
	s.bulk.idle = 0
	if len(s.bulk.plan) > 0 && !s.bulk.wanted {
		s.bulk.wanted = true
		s.watch(quick)
	}
}

func (s *SendComm) ordersForBulk() (orders []*dialOrder) {
	if s.bulk.wanted && !s.bulk.dialed {
		s.bulk.dialed = true
		for _, where := range s.bulk.plan {
			orders = append(orders, s.order(where, bulkPath, s.engine.config.ConnectTimeout))
		}
		s.watch(slow)
	}
	return orders
}

func (s *SendComm) tendBulk(elapsed time.Duration) {
	b := &s.bulk
	if !b.dialed {
		return
	}
	if s.writing.len() == 0 {
		b.idle += elapsed
	}
	if b.idle < bulkLinger {
		s.watch(slow)
		return
	}
	for _, p := range s.paths {
		if p.purpose == bulkPath && p.state <= up {
			s.abandon(p, nil)
		}
	}
	b.wanted, b.dialed, b.workersUp = false, false, 0
}

// missBulk carries on without a path, and has its route scouted.
func (s *SendComm) missBulk(r route, cause error) {
	if s.failover && s.primary != nil && r != s.primary.route && !slices.Contains(s.avoided, r) {
		s.engine.routes.markDown(r, false, s.engine.now())
		s.avoided = append(s.avoided, r)
		s.watch(slow)
	}
	if !s.bulk.warned && !s.saidClose {
		s.bulk.warned = true
		s.warn(fmt.Sprintf("large messages will be slower: %v", cause))
	}
}
