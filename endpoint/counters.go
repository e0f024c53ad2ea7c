package endpoint

// A comm counts under its own lock, which the data path holds anyway. The counts
// move to the engine's totals at each snapshot, and when the comm ends.

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// maxFlows bounds the totals of a process whose peers come and go. Later peers
// share one entry for each rail.
const maxFlows = 1 << 15

var otherPeers = wire.Process{Host: "(others)"}

// counters are one comm's.
type counters struct {
	peer   wire.Process
	byRail []railCounters // by the engine's index
	// unasked counts the slow periods since the kernel was asked for retransmits.
	unasked int
}

type railCounters struct{ bytes, failovers uint64 }

func newCounters(peer wire.Peer, rails int) counters {
	return counters{peer: wire.Process{Host: peer.Host}, byRail: make([]railCounters, rails)}
}

func (c *counters) setPeer(peer wire.Process) { c.peer = cmp.Or(peer, c.peer) }

// addBytes takes payload, not weft's own headers and acknowledgements.
func (c *counters) addBytes(r *rail, size int) { c.byRail[r.Index].bytes += uint64(size) }

func (c *counters) addFailover(r *rail) { c.byRail[r.Index].failovers++ }

// take returns the counts, and clears them.
func (c *counters) take(rails []*rail, sends bool) (flows []monitor.Flow) {
	for i, counted := range c.byRail {
		if counted == (railCounters{}) {
			continue
		}
		flow := monitor.Flow{Rail: rails[i].Info.Name, Peer: c.peer, Failovers: counted.failovers}
		if sends {
			flow.Sent = counted.bytes
		} else {
			flow.Received = counted.bytes
		}
		flows = append(flows, flow)
	}
	clear(c.byRail)
	return flows
}

// flushCounters moves the comm's counts to the totals. The caller holds no lock.
func (c *comm) flushCounters() {
	c.countLosses(1)
	var flows []monitor.Flow
	c.locked(func() { flows = c.counters.take(c.engine.rails, c.sends) })
	for _, flow := range flows {
		c.engine.totals.add(flow)
	}
}

type flowKey struct {
	rail string
	peer wire.Process
}

// totals outlive the comms.
type totals struct {
	shares shareTable
	links  linkTable

	mu    sync.Mutex
	flows map[flowKey]monitor.Flow
}

func (t *totals) add(more monitor.Flow) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.flows == nil {
		t.flows = map[flowKey]monitor.Flow{}
	}
	key := flowKey{more.Rail, more.Peer}
	if _, known := t.flows[key]; !known && len(t.flows) >= maxFlows {
		key.peer = otherPeers
	}
	sum := t.flows[key]
	t.flows[key] = monitor.Flow{
		Rail: key.rail, Peer: key.peer,
		Sent: sum.Sent + more.Sent, Received: sum.Received + more.Received, Failovers: sum.Failovers + more.Failovers,
	}
}

func (t *totals) list() []monitor.Flow {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.flows))
}
