package endpoint

// A comm counts under its own lock, which the data path holds anyway. The counts
// move to the engine's totals at each snapshot, and when the comm ends.

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// maxFlows bounds the totals of a process whose peers come and go. Later peers
// share one entry for each rail.
const maxFlows = 1 << 15

var otherPeers = wire.Process{Host: "(others)"}

// tally is guarded by the comm's mutex.
type tally struct {
	peerProcess wire.Process // zero until the peer's terms have come
	byRail      []railTally  // by the engine's index
	// When the comm was made, and when it last copied a small send.
	openedAt, copiedAt time.Time
}

type railTally struct{ bytes, failovers uint64 }

// count takes payload, not weft's own headers and reports.
func (p *path) count(size int) { p.comm.tally.byRail[p.lane.rail.index].bytes += uint64(size) }

func (p *path) countPosted(op *operation) {
	switch {
	case op.send != nil:
		p.count(len(op.data))
	case p.comm.sends:
		p.count(len(op.data) - wire.HeaderSize)
	}
}

func (p *path) countFailure() {
	if p.wasUp() {
		p.comm.tally.byRail[p.route.rail.index].failovers++
	}
}

func (c *comm) peerProcess() wire.Process {
	return cmp.Or(c.tally.peerProcess, wire.Process{Host: c.peer.Host})
}

// bankTally moves the comm's counts to the totals. The caller holds no lock.
func (c *comm) bankTally() {
	var flows []monitor.Flow
	c.locked(func() {
		for i, counted := range c.tally.byRail {
			if counted == (railTally{}) {
				continue
			}
			flow := monitor.Flow{Rail: c.engine.rails[i].info.Name, Peer: c.peerProcess(), Failovers: counted.failovers}
			if c.sends {
				flow.Sent = counted.bytes
			} else {
				flow.Received = counted.bytes
			}
			flows = append(flows, flow)
		}
		clear(c.tally.byRail)
	})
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
