package verdict

// Sends with no receive, and receives with no send.

import (
	"cmp"
	"math"
	"slices"

	"weft/internal/monitor"
)

// maxPeersFollowed bounds the waits of one rank, so that an all-to-all does not give one for each pair.
const maxPeersFollowed = 8

func (c *communicator) pendingExchanges() (found []*pending) {
	type key struct {
		peer   *member
		op     string
		reason reason
	}
	known, atRest, floors := map[key]*pending{}, c.isAtRest(), c.floors()
	for _, m := range c.where((*member).isOpen) {
		followed := 0
		m.eachPeer(floors, func(rank int) bool {
			peer := c.member(rank)
			// A group that is connecting shows only one of its calls.
			if peer == nil || peer == m || !peer.isCurrent() || peer.Entered != nil {
				return true
			}
			mine, theirs := m.exchange(rank), peer.exchange(m.Rank)
			isSingle := mine.First == mine.Last && theirs.First == theirs.Last // or the counts may be another peer's
			for _, pair := range [...][2]monitor.Call{{mine.Send, theirs.Receive}, {mine.Receive, theirs.Send}} {
				call, match := pair[0], pair[1]
				why, seconds := notCalled, call.Age
				switch {
				case call.Number > match.Number:
					if match.Number > 0 && peer.isOpen() {
						seconds = min(seconds, match.Age)
					}
				case call.Number == match.Number && isSingle && call.Op == monitor.OpSend && call.Type == match.Type && call.Count != match.Count && !atRest:
					why, seconds = differs, min(seconds, match.Age)
				default:
					continue
				}
				p := known[key{peer, call.Op, why}]
				if p == nil {
					p = &pending{reason: why, call: call, other: match, culprits: []*member{peer}}
					known[key{peer, call.Op, why}], found = p, append(found, p)
				}
				p.waiters, p.seconds = append(p.waiters, m), max(p.seconds, seconds)
				if followed++; why == differs && peer.isOpen() && !slices.Contains(p.waiters, peer) {
					p.waiters = append(p.waiters, peer)
				}
			}
			return followed < maxPeersFollowed
		})
	}
	return found
}

// floor is the fewest sends to any other rank, or receives from one, that a rank has made.
type floor struct {
	rank  int
	calls uint64
}

// floors lists the lowest first.
func (c *communicator) floors() (all []floor) {
	for _, m := range c.members {
		calls, peers := uint64(math.MaxUint64), 0
		for _, e := range m.Exchanges {
			if peers += e.Last - e.First + 1; e.First <= m.Rank && m.Rank <= e.Last {
				peers--
			}
			if e.First != m.Rank || e.Last != m.Rank {
				calls = min(calls, e.Send.Number, e.Receive.Number)
			}
		}
		if peers < c.Size-1 {
			calls = 0
		}
		all = append(all, floor{m.Rank, calls})
	}
	slices.SortStableFunc(all, func(a, b floor) int { return cmp.Compare(a.calls, b.calls) })
	return all
}

// eachPeer visits the ranks that may lack a match for one of m's calls, while visit returns true.
func (m *member) eachPeer(floors []floor, visit func(rank int) bool) {
	entered := -1
	if m.Entered != nil && m.Entered.IsExchange() {
		if entered = m.Entered.Peer; !visit(entered) {
			return
		}
	}
	for _, e := range m.Exchanges {
		// After an all-to-all few ranks are behind, so it is quicker to go through those than through the peers.
		behind, _ := slices.BinarySearchFunc(floors, max(e.Send.Number, e.Receive.Number), func(f floor, calls uint64) int { return cmp.Compare(f.calls, calls) })
		peers := e.Last - e.First + 1
		for i := range min(peers, max(behind, 1)) {
			rank := e.First + i
			if behind < peers && peers > 1 {
				rank = floors[i].rank
			}
			if rank >= e.First && rank <= e.Last && rank != entered && !visit(rank) {
				return
			}
		}
	}
}
