package verdict

// The collectives of one communicator that cannot end, and which ranks hold each up.

import (
	"cmp"
	"slices"

	"weft/internal/monitor"
)

// reason is why a call cannot end.
type reason int

const (
	notCalled reason = iota
	notBegun         // on the GPU
	lost             // a rank is stopped, silent or dead, so its calls are not known
	differs          // the ranks made different calls
	outOfOrder
	unexplained
)

// pending is a call that some ranks wait in.
type pending struct {
	comm    *communicator
	reason  reason
	call    monitor.Call
	seconds float64
	waiters []*member
	// culprits hold the call up. Where the ranks disagree, they are the fewer, and other is their call.
	culprits  []*member
	agreeing  []*member
	other     monitor.Call
	otherComm *communicator
	hasEnded  bool
}

// pendingCalls returns only the first collective that is held up, as the later ones wait behind it.
func (c *communicator) pendingCalls(minWait float64) (found []*pending) {
	keep := func(p *pending) bool {
		if p == nil || len(p.waiters) == 0 || p.seconds < minWait {
			return false
		}
		p.comm, found = c, append(found, p)
		return true
	}
	if current := c.where((*member).isCurrent); len(current) > 0 && c.isComplete() {
		fewest := slices.MinFunc(current, func(a, b *member) int { return cmp.Compare(a.reached(), b.reached()) }).reached()
		_ = keep(c.differentCalls(current, fewest+1)) || keep(c.differentEntries(fewest+1)) || keep(c.notBegun()) ||
			keep(c.notCalled(fewest+1)) || keep(c.differentHistory(current)) || keep(c.differentLastCalls(current))
		for _, p := range c.pendingExchanges() {
			keep(p)
		}
	}
	keep(c.lostRanks())
	if len(found) == 0 {
		keep(c.unfinished(minWait))
	}
	return found
}

// waitIn fills in the ranks that have made a collective and may not have finished it.
func (c *communicator) waitIn(number uint64, r reason, culprits []*member) *pending {
	p := &pending{reason: r, culprits: culprits, call: monitor.Call{Number: number}}
	p.waiters = c.where(func(m *member) bool { return m.isOpen() && m.reached() >= number && m.Finished < number })
	for _, m := range p.waiters {
		call := m.collective(number)
		if p.seconds = max(p.seconds, call.Age); p.call.Op == "" {
			p.call = call
		}
	}
	return p
}

func (c *communicator) notCalled(number uint64) *pending {
	p := c.waitIn(number, notCalled, c.where(func(m *member) bool { return m.isCurrent() && m.reached() < number }))
	// A rank's calls run ahead of its GPU, so nobody waited here before the culprits made the call before.
	var longest float64
	for _, m := range p.culprits {
		if longest = max(longest, m.ageOf(number-1)); !m.isOpen() {
			return p
		}
	}
	p.seconds = min(p.seconds, longest)
	return p
}

func (c *communicator) notBegun() *pending {
	var number uint64
	for _, m := range c.where((*member).isOpen) {
		if call, found := m.firstOnGPU(); found && call.GPU == monitor.Begun && (number == 0 || call.Number < number) {
			number = call.Number
		}
	}
	isQueued := func(m *member) bool { return m.isOpen() && m.collective(number).GPU == monitor.Queued }
	culprits := c.where(isQueued)
	if len(culprits) == 0 {
		return nil
	}
	p := c.waitIn(number, notBegun, culprits)
	p.waiters = slices.DeleteFunc(p.waiters, isQueued)
	p.seconds = min(p.seconds, culprits[0].ageOf(number))
	return p
}

// lostRanks cannot tell whether the ranks have made the others' last call.
func (c *communicator) lostRanks() *pending {
	p := &pending{reason: lost, culprits: c.where(func(m *member) bool { return !m.isCurrent() })}
	if len(p.culprits) == 0 || c.isAtRest() {
		return nil
	}
	p.waiters = c.where(func(m *member) bool { return m.isOpen() && m.LastCall() != monitor.Call{} })
	for _, m := range p.waiters {
		// The communicator may be one that the job has long left behind.
		if seconds := max(m.quiet, m.unfinishedFor()); seconds >= p.seconds {
			p.seconds, p.call = seconds, m.currentCall()
		}
	}
	return p
}

func (c *communicator) unfinished(minWait float64) *pending {
	p := &pending{reason: unexplained}
	for _, m := range c.where((*member).isOpen) {
		// Network requests alone may belong to a long call that moves.
		if seconds := min(m.unfinishedFor(), m.LastCall().Age); seconds > p.seconds {
			p.seconds, p.call = seconds, m.currentCall()
		}
	}
	p.waiters = c.where(func(m *member) bool {
		return m.isOpen() && (m.unfinishedFor() >= minWait || !p.call.IsExchange() && m.reached() >= p.call.Number && m.Finished < p.call.Number)
	})
	if p.seconds == 0 {
		return nil
	}
	return p
}

// currentCall is the call that the GPU is at, if that is known, or else the last.
func (m *member) currentCall() monitor.Call {
	if call, found := m.firstOnGPU(); found {
		return call
	}
	if last := m.LastCall(); last.IsExchange() {
		return last
	}
	return m.collective(m.reached())
}
