package share

import "weft/internal/wire"

// Quota keeps one comm to the limits. A limited route earns credit as Full ones
// carry pieces. The zero value limits nothing.
type Quota struct {
	limits, credit [wire.MaxRails]float64
	slow           [wire.MaxRails]bool
	routes, full   int
}

// Follow takes the routes' present limits.
func (q *Quota) Follow(routes []*Route) {
	q.routes, q.full = len(routes), 0
	for i, r := range routes {
		if q.limits[i], q.slow[i] = r.Limit(), r.Slow(); q.limits[i] == Full {
			q.full++
		}
		if q.limits[i] == Full || q.limits[i] == 0 {
			q.credit[i] = 0
		}
	}
}

// Limits reports whether any route is limited.
func (q *Quota) Limits() bool { return q.full < q.routes }

// IsFull reports whether the route takes all it can.
func (q *Quota) IsFull(route int) bool { return !q.Limits() || q.limits[route] == Full }

// IsSlow reports whether the route has been found slow.
func (q *Quota) IsSlow(route int) bool { return q.slow[route] }

// Rests reports whether the route is to carry nothing.
func (q *Quota) Rests(route int) bool { return q.Limits() && q.limits[route] == 0 }

// Admits reports whether the route may take a piece now.
func (q *Quota) Admits(route int) bool { return q.IsFull(route) || q.credit[route] > 0 }

// Book counts a piece that the route has taken.
func (q *Quota) Book(route, size int) {
	// More would let a route save up for a burst.
	most := 2 * float64(size)
	if !q.IsFull(route) {
		q.credit[route] = max(q.credit[route]-float64(size), -most)
		return
	}
	for i, limit := range q.limits[:q.routes] {
		if limit < Full && q.credit[i] < most {
			q.credit[i] += limit * float64(size) / float64(q.full)
		}
	}
}
