package monitor

// Short forms of a snapshot, for a job whose ranks gather thousands of them.

import (
	"cmp"
	"math"
	"slices"
)

const (
	briefCalls = 4
	// briefUnfinished is how far back a call that the GPU is known to be at keeps the record whole.
	briefUnfinished = 64
	briefWaits      = 16
)

// Brief keeps what weft top shows of a whole job.
func (s Snapshot) Brief() Snapshot {
	s.Waits, s.Flows = fewWaits(s.Waits), flowsByRail(s.Flows)
	s.Recent = s.Recent[max(len(s.Recent)-1, 0):]
	s.Communicators = slices.Clone(s.Communicators)
	for i := range s.Communicators {
		s.Communicators[i].shorten()
	}
	fewSamples(s.Communicators)
	s.Links, s.Rails = fewLinks(s.Links, s.Process.Host), withoutTotals(s.Rails)
	return s
}

// ForVerdict keeps only what says who waits for whom.
func (s Snapshot) ForVerdict() Snapshot {
	kept := s.Identity()
	kept.Waits, kept.Verdicts, kept.Communicators = fewWaits(s.Waits), s.Verdicts, slices.Clone(s.Communicators)
	for i := range kept.Communicators {
		c := &kept.Communicators[i]
		*c = c.Later(0)
		c.Samples, c.Sampled, c.SampledSeconds = nil, 0, 0
	}
	return kept
}

// Identity keeps only who the process is: its name, and its rank in each communicator.
func (s Snapshot) Identity() Snapshot {
	kept := Snapshot{Format: s.Format, Process: s.Process, Copy: s.Copy, Job: s.Job, State: s.State, UID: s.UID}
	for _, c := range s.Communicators {
		kept.Communicators = append(kept.Communicators, Communicator{ID: c.ID, Name: c.Name, Size: c.Size, Rank: c.Rank, Hosts: c.Hosts})
	}
	return kept
}

// Later returns a copy of the record as it would be after some seconds with no call, to the millisecond.
func (c Communicator) Later(seconds float64) Communicator {
	age := func(call *Call) {
		if *call != (Call{}) {
			call.Age = math.Round((call.Age+seconds)*1000) / 1000
		}
	}
	c.Calls, c.Exchanges = slices.Clone(c.Calls), slices.Clone(c.Exchanges)
	for i := range c.Calls {
		age(&c.Calls[i])
	}
	for i := range c.Exchanges {
		age(&c.Exchanges[i].Send)
		age(&c.Exchanges[i].Receive)
	}
	if c.Entered != nil {
		c.Entered = new(*c.Entered)
		age(c.Entered)
	}
	return c
}

func (c *Communicator) shorten() {
	first := len(c.Calls) - briefCalls
	if at := slices.IndexFunc(c.Calls, func(call Call) bool { return call.GPU == Queued || call.GPU == Begun }); at >= 0 && len(c.Calls)-at <= briefUnfinished {
		first = min(first, at)
	}
	c.Calls = c.Calls[max(first, 0):]
}

// fewWaits prefers those that may be the network's fault, and then the oldest.
func fewWaits(waits []Wait) []Wait {
	place := map[Need]int{PeersSend: 1, PeersReceive: 1}
	waits = slices.SortedFunc(slices.Values(waits), func(a, b Wait) int {
		return cmp.Or(cmp.Compare(place[a.Need], place[b.Need]), cmp.Compare(b.Seconds, a.Seconds))
	})
	return waits[:min(len(waits), briefWaits)]
}

// flowsByRail gives each rail one flow, which names no peer.
func flowsByRail(flows []Flow) (sums []Flow) {
	for _, flow := range flows {
		at := slices.IndexFunc(sums, func(sum Flow) bool { return sum.Rail == flow.Rail })
		if at < 0 {
			at, sums = len(sums), append(sums, Flow{Rail: flow.Rail})
		}
		sums[at].Sent += flow.Sent
		sums[at].Received += flow.Received
		sums[at].Failovers += flow.Failovers
	}
	return sums
}
