package verdict

import (
	"cmp"
	"math"
	"slices"

	"weft/internal/monitor"
)

// member is one rank of one communicator.
type member struct {
	*monitor.Communicator
	node  *node
	state monitor.State
	// quiet is the seconds since the process's last call on any communicator.
	quiet float64
	// requests is the age of the process's oldest network request, if its last call was here.
	requests float64
	last     monitor.Call // on any communicator
	lastIn   string
}

// communicator is all that is known of one of NCCL's.
type communicator struct {
	*monitor.Communicator           // any rank's record, for what they share
	members               []*member // in the order of their ranks
}

func communicatorsOf(snapshots []monitor.Snapshot, g *graph) (all []*communicator) {
	byID := map[string]*communicator{}
	for _, s := range snapshots {
		last, lastIn := s.LastCall()
		var requests float64
		for _, w := range s.Waits {
			requests = max(requests, w.Seconds)
		}
		for i := range s.Communicators {
			record := withOnlyPeer(&s.Communicators[i])
			c := byID[record.ID]
			if c == nil {
				c = &communicator{Communicator: record}
				byID[record.ID], all = c, append(all, c)
			}
			m := &member{Communicator: record, node: g.node(s.Process), state: s.State, quiet: last.Age, last: last, lastIn: lastIn}
			if lastIn == record.ID {
				m.requests = requests
			}
			if record.Size == c.Size {
				c.members = append(c.members, m)
			}
		}
	}
	for _, c := range all {
		slices.SortStableFunc(c.members, func(a, b *member) int { return cmp.Compare(a.Rank, b.Rank) })
		c.members = slices.CompactFunc(c.members, func(a, b *member) bool { return a.Rank == b.Rank })
	}
	return all
}

// withOnlyPeer fills in the peer of a send or receive that is connecting, where there is no choice.
func withOnlyPeer(record *monitor.Communicator) *monitor.Communicator {
	if record.Size != 2 || record.Entered == nil || !record.Entered.IsExchange() {
		return record
	}
	known := *record
	known.Entered = new(*record.Entered)
	known.Entered.Peer = 1 - record.Rank
	return &known
}

// member returns nil for a rank that is unknown.
func (c *communicator) member(rank int) *member {
	if len(c.members) == c.Size && rank >= 0 && rank < c.Size {
		return c.members[rank]
	}
	if at, found := slices.BinarySearchFunc(c.members, rank, func(m *member, rank int) int { return cmp.Compare(m.Rank, rank) }); found {
		return c.members[at]
	}
	return nil
}

func (c *communicator) where(is func(*member) bool) []*member {
	return slices.DeleteFunc(slices.Clone(c.members), func(m *member) bool { return !is(m) })
}

// isComplete reports whether the ranks' counts can be compared.
func (c *communicator) isComplete() bool {
	return !slices.ContainsFunc(c.members, func(m *member) bool { return m.Incomplete })
}

// isAtRest reports whether the ranks that can wait are known not to. Between hosts, some
// rank of a call that waits has an open network operation, though not every rank has.
func (c *communicator) isAtRest() bool {
	open := c.where((*member).isOpen)
	if slices.ContainsFunc(open, func(m *member) bool { return m.unfinishedFor() > 0 }) {
		return false
	}
	return slices.ContainsFunc(open, func(m *member) bool { return m.Idle }) && c.Hosts > 1 && c.lastSpansHosts(open) ||
		!slices.ContainsFunc(open, func(m *member) bool { return m.Finished < m.Called || len(m.Exchanges) > 0 })
}

// lastSpansHosts is false if the last call may have stayed within a host.
func (c *communicator) lastSpansHosts(open []*member) bool {
	return c.Hosts == c.Size || !slices.ContainsFunc(open, func(m *member) bool { return m.LastCall().IsExchange() })
}

// isCurrent reports whether the record holds all of the rank's calls.
func (m *member) isCurrent() bool {
	return m.state == monitor.Running || m.state == monitor.Exited || m.Closed
}

// isOpen reports whether the rank can be waiting.
func (m *member) isOpen() bool { return m.state == monitor.Running && !m.Closed }

// reached counts the rank's collectives, with one that is still connecting.
func (m *member) reached() uint64 {
	if m.Entered != nil && !m.Entered.IsExchange() {
		return m.Called + 1
	}
	return m.Called
}

// collective returns the call with a number. If the record has lost it, only the least age that it can have is known.
func (m *member) collective(number uint64) monitor.Call {
	call := monitor.Call{}
	switch kept := uint64(len(m.Calls)); {
	case number == 0, number > m.reached():
	case number > m.Called:
		call = *m.Entered
	case m.Called-number < kept:
		call = m.Calls[kept-1-(m.Called-number)]
	case kept > 0:
		call.Age = m.Calls[0].Age
	}
	call.Number = number
	return call
}

// ageOf is endless for the call before the first.
func (m *member) ageOf(number uint64) float64 {
	if number == 0 {
		return math.Inf(1)
	}
	return m.collective(number).Age
}

// exchange returns the latest send to a rank and receive from it, with one that is still connecting.
func (m *member) exchange(peer int) (e monitor.Exchange) {
	at, _ := slices.BinarySearchFunc(m.Exchanges, peer, func(e monitor.Exchange, peer int) int { return cmp.Compare(e.Last, peer) })
	if e.First, e.Last = peer, peer; at < len(m.Exchanges) && m.Exchanges[at].First <= peer {
		e = m.Exchanges[at]
	}
	if m.Entered != nil && m.Entered.IsExchange() && m.Entered.Peer == peer {
		latest := &e.Receive
		if m.Entered.Op == monitor.OpSend {
			latest = &e.Send
		}
		number := latest.Number + 1
		*latest = *m.Entered
		latest.Number = number
	}
	e.Send.Op, e.Send.Peer, e.Receive.Op, e.Receive.Peer = monitor.OpSend, peer, monitor.OpReceive, peer
	return e
}

// unfinishedFor is how long the rank is known to have had a call under way.
func (m *member) unfinishedFor() float64 {
	seconds := max(m.Busy, m.requests)
	if m.Entered != nil {
		seconds = max(seconds, m.Entered.Age)
	}
	if call, found := m.firstOnGPU(); found {
		seconds = max(seconds, call.Age)
	}
	return seconds
}

// firstOnGPU returns the oldest call that kernel events show as unfinished.
func (m *member) firstOnGPU() (monitor.Call, bool) {
	for _, call := range m.Calls {
		if call.Number > m.Finished && (call.GPU == monitor.Queued || call.GPU == monitor.Begun) {
			return call, true
		}
	}
	return monitor.Call{}, false
}
