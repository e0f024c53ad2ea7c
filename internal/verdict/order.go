package verdict

// Ranks that have all made their calls, but on two communicators in different orders. Each GPU
// then waits in the call that it took first. Kernel events would show that as a cycle.

import (
	"cmp"
	"slices"

	"weft/internal/monitor"
)

// maxCommunicatorsCompared bounds the work for a process that has very many.
const maxCommunicatorsCompared = 8

// crossing is one collective, seen from another communicator.
type crossing struct {
	comm, other *communicator
	number      uint64
}

// bounds holds the other communicator's last call that some rank made before, and the first that some rank made after.
type bounds struct{ before, after uint64 }

func differentOrders(all []*communicator, minWait float64) *pending {
	type seat struct {
		*member
		comm *communicator
	}
	var processes []*node
	seats := map[*node][]seat{}
	for _, c := range all {
		if c.isAtRest() || !c.isComplete() {
			continue
		}
		for _, m := range c.where(func(m *member) bool {
			return m.isOpen() && len(m.Calls) > 0 && m.Finished < m.Called && !m.hasReplays()
		}) {
			if seats[m.node] == nil {
				processes = append(processes, m.node)
			}
			seats[m.node] = append(seats[m.node], seat{m, c})
		}
	}
	seen := map[crossing]bounds{}
	for _, process := range processes {
		latest := slices.SortedFunc(slices.Values(seats[process]), func(a, b seat) int { return cmp.Compare(a.ageOf(a.Called), b.ageOf(b.Called)) })
		latest = latest[:min(len(latest), maxCommunicatorsCompared)]
		for _, a := range latest {
			for _, b := range latest {
				if a.comm.ID >= b.comm.ID {
					continue
				}
				for _, call := range a.Calls {
					at := crossing{a.comm, b.comm, call.Number}
					known := seen[at].widen(call.Order, b.Calls)
					if seen[at] = known; known.after == 0 || known.before < known.after || call.Number <= a.Finished || known.after <= b.Finished {
						continue
					}
					if p := at.pending(known.after); p != nil && p.seconds >= minWait {
						return p
					}
				}
			}
		}
	}
	return nil
}

// hasReplays reports whether the record holds calls that have no order. A GPU takes graphs one after the other,
// and NCCL shows each only then, so different orders show in the counts.
func (m *member) hasReplays() bool {
	return slices.ContainsFunc(m.Calls, func(call monitor.Call) bool { return call.Order == 0 })
}

func (b bounds) widen(order uint64, others []monitor.Call) bounds {
	from := func(order uint64) int {
		at, _ := slices.BinarySearchFunc(others, order, func(c monitor.Call, order uint64) int { return cmp.Compare(c.Order, order) })
		return at
	}
	if at := from(order); at > 0 {
		b.before = max(b.before, others[at-1].Number)
	}
	if at := from(order + 1); at < len(others) && (b.after == 0 || others[at].Number < b.after) {
		b.after = others[at].Number
	}
	return b
}

func (x crossing) pending(otherNumber uint64) *pending {
	there := map[*node]monitor.Call{}
	for _, m := range x.other.members {
		there[m.node] = m.collective(otherNumber)
	}
	both := x.comm.where(func(m *member) bool {
		here := m.collective(x.number)
		return here.Order != 0 && there[m.node].Order != 0 && here.Order != there[m.node].Order
	})
	isFirstHere := func(m *member) bool { return m.collective(x.number).Order < there[m.node].Order }
	most, others := majority(both, isFirstHere)
	if len(others) == 0 {
		return nil
	}
	// Calls on streams of their own may pass each other. Blame older ones only where something is known to wait.
	if !slices.ContainsFunc(slices.Concat(x.comm.members, x.other.members), func(m *member) bool { return m.unfinishedFor() > 0 }) && x.number < most[0].Called {
		return nil
	}
	p := x.comm.waitIn(x.number, outOfOrder, others)
	p.agreeing, p.comm, p.otherComm, p.other = most, x.comm, x.other, there[most[0].node]
	p.call, p.seconds = most[0].collective(x.number), min(p.seconds, others[0].quiet)
	if !isFirstHere(most[0]) {
		p.comm, p.otherComm, p.call, p.other = p.otherComm, p.comm, p.other, p.call
	}
	return p
}
