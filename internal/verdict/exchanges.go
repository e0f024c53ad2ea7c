package verdict

// Sends with no receive, and receives with no send.

import (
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
	known, atRest := map[key]*pending{}, c.isAtRest()
	for _, m := range c.where((*member).isOpen) {
		followed := 0
		m.eachPeer(func(rank int) bool {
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

// eachPeer visits the ranks that m has sent to or received from, while visit returns true.
func (m *member) eachPeer(visit func(rank int) bool) {
	entered := -1
	if m.Entered != nil && m.Entered.IsExchange() {
		if entered = m.Entered.Peer; !visit(entered) {
			return
		}
	}
	for _, e := range m.Exchanges {
		for rank := e.First; rank <= e.Last; rank++ {
			if rank != entered && !visit(rank) {
				return
			}
		}
	}
}
