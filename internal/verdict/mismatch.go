package verdict

// Ranks of one communicator that made different calls.

import (
	"cmp"
	"slices"

	"weft/internal/monitor"
)

// signature is what must be equal on all ranks.
type signature struct {
	op, elements string
	count        uint64
	root         int
}

func signatureOf(call monitor.Call) signature {
	return signature{call.Op, call.Type, call.Count, call.Peer}
}

// history is equal on ranks that have made the same calls.
type history struct {
	communicator string
	called       uint64
	digest       uint32
}

func historyOf(c *monitor.Communicator) history { return history{c.ID, c.Called, c.Digest} }

// differentCalls finds the first unfinished collective, up to a number, on which two ranks disagree.
func (c *communicator) differentCalls(current []*member, upTo uint64) *pending {
	fullest := map[history]*member{} // its record serves all ranks with the same history
	finished := current[0].Finished
	for _, m := range current {
		if known := fullest[historyOf(m.Communicator)]; known == nil || len(m.Calls) > len(known.Calls) {
			fullest[historyOf(m.Communicator)] = m
		}
		finished = min(finished, m.Finished)
	}
	first, seen := upTo+1, map[uint64]signature{}
	for _, m := range fullest {
		for _, call := range m.Calls {
			if was, found := seen[call.Number]; found && was != signatureOf(call) && call.Number > finished {
				first = min(first, call.Number)
			}
			seen[call.Number] = signatureOf(call)
		}
	}
	if first > upTo || c.isAtRest() {
		return nil
	}
	return c.disagreement(first, func(m *member) monitor.Call {
		if !m.isCurrent() || m.Called < first {
			return monitor.Call{}
		}
		return fullest[historyOf(m.Communicator)].collective(first)
	})
}

// differentLastCalls finds a collective that ended though the ranks disagreed on it, if none has made a call since.
func (c *communicator) differentLastCalls(current []*member) *pending {
	number := current[0].Called
	if !c.isAtRest() || slices.ContainsFunc(current, func(m *member) bool { return m.lastIn != c.ID || m.last.IsExchange() || m.last.Number != number }) {
		return nil
	}
	p := c.disagreement(number, func(m *member) monitor.Call { return m.collective(number) })
	if p != nil {
		p.waiters, p.seconds, p.hasEnded = c.where((*member).isOpen), p.other.Age, true
	}
	return p
}

// differentEntries compares only calls that are still connecting, as NCCL rewrites some when it launches them.
func (c *communicator) differentEntries(upTo uint64) *pending {
	for number := upTo - 1; number <= upTo; number++ {
		p := c.disagreement(number, func(m *member) monitor.Call {
			if !m.isOpen() || m.Called+1 != number {
				return monitor.Call{}
			}
			return m.collective(number)
		})
		if p != nil {
			return p
		}
	}
	return nil
}

// disagreement leaves out the ranks whose call has no operation.
func (c *communicator) disagreement(number uint64, callOf func(*member) monitor.Call) *pending {
	callers := c.where(func(m *member) bool { return callOf(m).Op != "" })
	most, others := majority(callers, func(m *member) signature { return signatureOf(callOf(m)) })
	if len(others) == 0 {
		return nil
	}
	p := c.waitIn(number, differs, others)
	p.call, p.other, p.agreeing = callOf(most[0]), callOf(others[0]), most
	return p
}

// differentHistory finds ranks that disagree on a call that their records no longer hold.
func (c *communicator) differentHistory(current []*member) *pending {
	if slices.ContainsFunc(current, func(m *member) bool { return m.Called != current[0].Called }) || c.isAtRest() {
		return nil
	}
	most, others := majority(current, func(m *member) uint32 { return m.Digest })
	if len(others) == 0 {
		return nil
	}
	p := c.waitIn(current[0].Called, differs, others)
	p.agreeing = most
	return p
}

// majority returns the members with the commonest key, and the others. The lowest rank breaks a tie.
func majority[K comparable](members []*member, key func(*member) K) (most, others []*member) {
	if len(members) == 0 {
		return nil, nil
	}
	counts := map[K]int{}
	for _, m := range members {
		counts[key(m)]++
	}
	commonest := key(slices.MaxFunc(members, func(a, b *member) int { return cmp.Compare(counts[key(a)], counts[key(b)]) }))
	for _, m := range members {
		if key(m) == commonest {
			most = append(most, m)
		} else {
			others = append(others, m)
		}
	}
	return most, others
}

// Witnesses names up to limit processes whose whole records add most to brief ones: one for each history of calls.
func Witnesses(snapshots []monitor.Snapshot, limit int) (ids []string) {
	witness, histories := map[history]string{}, map[string]int{}
	var order []history
	for _, s := range snapshots {
		for i := range s.Communicators {
			if h := historyOf(&s.Communicators[i]); s.State == monitor.Running && witness[h] == "" {
				witness[h], order = s.Process.ID, append(order, h)
				histories[h.communicator]++
			}
		}
	}
	for _, h := range order {
		if histories[h.communicator] > 1 && len(ids) < limit && !slices.Contains(ids, witness[h]) {
			ids = append(ids, witness[h])
		}
	}
	return ids
}
