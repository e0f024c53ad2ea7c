package monitor

import (
	"cmp"
	"fmt"
	"slices"

	"weft/internal/log"
)

const (
	// maxListed bounds an event's calls, and its exchanges.
	maxListed = 8
	// maxCommunicators is how many of a process's communicators are recorded at a time, those last used first.
	maxCommunicators = 32
)

func (e Exchange) newest() Call {
	if e.Receive.isAfter(e.Send) {
		return e.Receive
	}
	return e.Send
}

func newestFirst(a, b Call) int {
	switch {
	case a.isAfter(b):
		return -1
	case b.isAfter(a):
		return 1
	}
	return 0
}

// Title names a call, as in "AllReduce #8812" or "Send #3 to rank 5".
func (c Call) Title() string {
	title := cmp.Or(c.Op, "a call")
	if c.Number > 0 {
		title += fmt.Sprint(" #", c.Number)
	}
	switch c.Op {
	case OpSend:
		return fmt.Sprint(title, " to rank ", c.Peer)
	case OpReceive:
		return fmt.Sprint(title, " from rank ", c.Peer)
	}
	return title
}

// latest is a copy for the event log, with the newest calls and exchanges and no samples.
func (c Communicator) latest(most int) *Communicator {
	c.ID, c.Name, c.Samples = log.Excerpt(c.ID, maxName), log.Excerpt(c.Name, maxName), nil
	c.Calls = c.Calls[max(len(c.Calls)-most, 0):]
	if len(c.Exchanges) > most {
		c.Exchanges = slices.SortedFunc(slices.Values(c.Exchanges), func(a, b Exchange) int { return newestFirst(a.newest(), b.newest()) })[:most]
		slices.SortFunc(c.Exchanges, func(a, b Exchange) int { return cmp.Compare(a.First, b.First) })
	}
	return &c
}

// lastUsed picks the communicators that have had a call.
func lastUsed(all []Communicator) []Communicator {
	used := slices.DeleteFunc(slices.Clone(all), func(c Communicator) bool { return c.LastCall() == Call{} })
	slices.SortStableFunc(used, func(a, b Communicator) int { return newestFirst(a.LastCall(), b.LastCall()) })
	return used[:min(len(used), maxCommunicators)]
}

// callsMemo knows what was last recorded of each communicator.
type callsMemo map[member]position

type member struct {
	id   string
	rank int
}

type position struct {
	called, finished uint64
	last             Call
}

// isNews notes where c stands, and reports whether that has changed.
func (m callsMemo) isNews(c *Communicator) bool {
	const most = 1024 // forgetting costs only a repeated line
	now := position{called: c.Called, finished: c.Finished, last: c.LastCall()}
	now.last.Age = 0
	if before, known := m[member{c.ID, c.Rank}]; known && before == now {
		return false
	}
	if len(m) >= most {
		clear(m)
	}
	m[member{c.ID, c.Rank}] = now
	return true
}

func describeCalls(c *Communicator) string {
	last := c.LastCall()
	return fmt.Sprintf("the last call of rank %d of %d in communicator %s was %s, %s ago", c.Rank, c.Size, c.ID, last.Title(), Span(last.Age))
}
