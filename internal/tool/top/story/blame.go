package story

import (
	"fmt"
	"slices"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// blame follows errors from peer to peer, and so needs no clock.
type blame struct {
	byProcess map[string]*history // by ID
	byHost    map[string][]*event // first errors, earliest first
	roots     map[*event]*event
	lost      []*event
	lostPeers map[wire.Process]*event
}

func newBlame(histories []*history) *blame {
	b := &blame{byProcess: map[string]*history{}, byHost: map[string][]*event{}, roots: map[*event]*event{}, lostPeers: map[wire.Process]*event{}}
	for _, h := range histories {
		if b.byProcess[h.ID] = h; h.firstError != nil {
			b.byHost[h.Host] = append(b.byHost[h.Host], h.firstError)
		}
	}
	for _, errors := range b.byHost {
		slices.SortStableFunc(errors, byTime)
	}
	return b
}

// rootOf returns the event that e goes back to, which may be e. Ask for the earliest events first:
// where errors blame each other in a circle, the first that is asked about stands for it.
func (b *blame) rootOf(e *event) *event {
	var way []*event
	for b.roots[e] == nil {
		b.roots[e], way = e, append(way, e)
		if e.PeerState != "" {
			e = b.blamedBy(e)
		}
	}
	root := b.roots[e]
	for _, step := range way {
		b.roots[step] = root
	}
	return root
}

// blamedBy returns the peer's first error, or makes an event for a peer that logged none.
func (b *blame) blamedBy(e *event) *event {
	peer := e.Peer
	if peer.ID == "" { // only its host is known, as in release 0.2.0
		peer = wire.Process{Host: e.peerHost}
		errors := b.byHost[peer.Host]
		if at := slices.IndexFunc(errors, func(other *event) bool { return other.by != e.by && (other.PeerState == "" || other.at.Before(e.at)) }); at >= 0 {
			return errors[at]
		}
	} else if h := b.byProcess[peer.ID]; h != nil && h.firstError != nil {
		return h.firstError
	}
	if b.lostPeers[peer] == nil {
		who := peer.String()
		if peer.PID == 0 {
			who = "A process on " + who
		}
		text := fmt.Sprintf("%s dropped its connections and logged no error here. Look in its own output, and for a kill or a fault on its host.", who)
		b.lostPeers[peer] = &event{Event: monitor.Event{Kind: KindLost, Process: peer, Message: text}, likeness: likeness{kind: KindLost}, at: e.at, count: 1}
		b.lost = append(b.lost, b.lostPeers[peer])
	}
	return b.lostPeers[peer]
}
