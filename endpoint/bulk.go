package endpoint

// The sender dials bulk paths when its first large message is granted, and
// drops them when it has had none for a while. Until they are up, and if they
// never are, the primary path carries the pieces. On a rail that streams it cannot,
// as a piece whose receive is not posted would hold up other comms. So there one
// bulk path stays, and a comm that has worked needs no new connection to go on.

import (
	"cmp"
	"time"

	"weft/endpoint/internal/poll"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
)

// bulkLinger bridges the gap between two training steps.
const bulkLinger = 5 * time.Second

type bulkState uint8

const (
	bulkUnused bulkState = iota
	bulkWanted
	bulkDialed
)

// placement says where a bulk path runs.
type placement struct {
	route route.Route
	lane  int
}

// bulk decides which bulk paths a sender has.
type bulk struct {
	// mostWorkers is what both ends have, on rails that copy on the CPU.
	mostWorkers int
	// These are of the primary path's rail.
	streams, takesTurns bool
	minPiece, maxPiece  int

	routes    []route.Route
	shares    *shares // nil unless there are several routes, and the primary path is up
	plan      []placement
	state     bulkState
	idle      time.Duration
	workersUp int
	lost      int   // of the plan, while dialing
	shortfall error // why one of the plan never came up
	turn      int
	warned    bool
	// outrunsCredit says that the link holds more than the credit for small sends, so they need a path too.
	outrunsCredit bool
}

// planOver lists the paths to have beside a primary on the first of the routes, which starts at rail.
func (b *bulk) planOver(rail *transport.RailInfo, routes []route.Route) {
	b.streams, b.minPiece, b.maxPiece = rail.Streams, rail.MinPiece, rail.MaxPiece
	b.routes, b.takesTurns = routes, rail.TakesTurns && rail.ExtraPaths > 0
	workers := 0
	if rail.CopiesOnCPU {
		workers = b.mostWorkers
	}
	for i, r := range routes {
		for worker := 1; worker <= workers; worker++ {
			b.plan = append(b.plan, placement{r, worker})
		}
		if workers <= 0 {
			paths := rail.ExtraPaths
			if i > 0 || b.streams {
				paths++
			}
			for range paths {
				b.plan = append(b.plan, placement{r, poll.CallerLane})
			}
		}
	}
}

// reset follows the loss of all paths.
func (b *bulk) reset() {
	*b = bulk{mostWorkers: b.mostWorkers, streams: b.streams, minPiece: b.minPiece, maxPiece: b.maxPiece, warned: b.warned}
}

// want notes a large message, and reports whether takePlan now has paths to dial.
func (b *bulk) want() bool {
	if b.idle = 0; len(b.plan) == 0 || b.state != bulkUnused {
		return false
	}
	b.state = bulkWanted
	return true
}

// takePlan includes the path that was kept, if any.
func (b *bulk) takePlan() []placement {
	if b.state != bulkWanted {
		return nil
	}
	b.state, b.lost = bulkDialed, 0
	return b.plan
}

// lose counts a path that never came up, and reports whether none is left for pieces.
func (b *bulk) lose(cause error) bool {
	b.lost, b.shortfall = b.lost+1, cause
	return b.streams && b.lost == len(b.plan)
}

func (b *bulk) addWorker() { b.workersUp++ }

// width is how many paths share a message, or zero if one is alone.
func (b *bulk) width() int {
	paths := len(b.plan)
	if !b.streams {
		paths++
	}
	if b.takesTurns {
		paths = len(b.routes)
	}
	if paths <= 1 {
		return 0
	}
	return cmp.Or(b.workersUp, paths)
}

// nextTurn says which path to offer a piece first. Paths take turns, but the first
// workers are preferred: under a light load those stay awake, and the others asleep.
func (b *bulk) nextTurn() int {
	switch b.turn++; {
	case b.workersUp == 0:
	case b.shares == nil:
		b.turn = 0
	default:
		b.turn = 1 + b.shares.first*b.mostWorkers // after the primary path
	}
	return b.turn
}

// age reports whether the paths have been idle long enough to drop.
func (b *bulk) age(elapsed time.Duration, busy bool) (drop bool) {
	if !busy {
		b.idle += elapsed
	}
	if drop = b.idle >= bulkLinger; drop {
		b.state, b.workersUp = bulkUnused, 0
	}
	return drop
}

// takeShortfall returns why a path never came up, once in the comm's life.
func (b *bulk) takeShortfall() error {
	if b.warned || b.shortfall == nil {
		return nil
	}
	b.warned = true
	return b.shortfall
}
