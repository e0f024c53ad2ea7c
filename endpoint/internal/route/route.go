// Package route decides which route a sender dials, and when it gives up.
//
// A Router serves one comm. It ranks the comm's routes by the facts, probes those
// in doubt, finds paths that have gone silent, and keeps the outage clock.
// Health is what all comms of a process have learnt. Neither has a lock, a clock, a
// log or I/O: each call takes the time and returns a decision.
package route

import (
	"errors"

	"go.uber.org/atomic"

	"weft/internal/wire"
)

// ErrLinkDown is the cause for a path whose own rail has no link.
var ErrLinkDown = errors.New("the local link is down. Check its cable or switch port")

// Link is the state of one of this host's rails. Any thread may use it.
type Link struct {
	Name string
	// Sockets is transport.RailInfo's KernelRoutes. Any other rail is taken for much faster.
	Sockets bool
	down    atomic.Bool
}

// Down reports whether the link is known to be down.
func (l *Link) Down() bool { return l.down.Load() }

// SetDown returns the state before.
func (l *Link) SetDown(down bool) (wasDown bool) { return l.down.Swap(down) }

// ID names a route among all comms: one of this host's rails, and one of a peer's.
type ID struct {
	Link     *Link
	Peer     wire.Peer
	PeerRail string
}

func (id ID) String() string { return id.Link.Name + " -> " + id.PeerRail }

// Route is a route as one comm sees it.
type Route struct {
	ID
	// Local and Remote are the places of its rails in the two ends' terms.
	Local, Remote int
	// Standbys counts its ends that are on a standby.
	Standbys int
}
