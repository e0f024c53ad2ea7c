package plugin

import (
	"maps"
	"slices"
	"sync"
	"time"

	"weft/internal/fault"
	"weft/internal/host/counters"
	"weft/internal/host/sysroot"
	"weft/internal/log"
	"weft/internal/monitor"
)

const (
	// nicPatience is how long a snapshot waits for the counters. A sick NIC's firmware can take a minute.
	nicPatience = 100 * time.Millisecond
	// nicRecent is the least age of the reading that the recent counts start from, once there is one so old.
	nicRecent = 10 * time.Second
)

// nicCounters reads the counters of the NICs that have carried traffic, and only for weft top and weft metrics.
type nicCounters struct {
	// history belongs to the one reading that is under way.
	history map[string]*nicHistory

	mu      sync.Mutex
	reading bool
	latest  map[string]monitor.NIC
}

type nicHistory struct {
	nic          counters.NIC
	older, newer counters.Counts
	newerAt      time.Time
}

// fill gives the rails the last counts that could be read.
func (n *nicCounters) fill(traffic *monitor.Traffic, logger log.Logger) {
	used := map[string]bool{}
	for _, flow := range traffic.Flows {
		used[flow.Rail] = true
	}
	if len(used) == 0 {
		return
	}
	n.mu.Lock()
	wasReading := n.reading
	n.reading = true
	n.mu.Unlock()
	if !wasReading {
		done := make(chan struct{})
		// After a panic the reading never ends, so there is no other.
		fault.Guard(func(err error) { logger.Warnf("the NICs' counters are no longer read, and the job goes on: %v", err) }).Go(func() {
			defer close(done)
			n.read(slices.Collect(maps.Keys(used)))
		})
		select {
		case <-done:
		case <-time.After(nicPatience):
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for i := range traffic.Rails {
		traffic.Rails[i].NIC = n.latest[traffic.Rails[i].Name]
	}
}

func (n *nicCounters) read(rails []string) {
	if n.history == nil {
		n.history = map[string]*nicHistory{}
	}
	latest := map[string]monitor.NIC{}
	for _, rail := range rails {
		if n.history[rail] == nil {
			n.history[rail] = &nicHistory{nic: counters.Find(sysroot.Live, rail)}
		}
		h := n.history[rail]
		latest[rail] = h.add(time.Now(), h.nic.Read())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reading, n.latest = false, latest
}

func (h *nicHistory) add(now time.Time, counts counters.Counts) monitor.NIC {
	if h.newerAt.IsZero() {
		h.newer = counts
	}
	if now.Sub(h.newerAt) >= nicRecent {
		h.older, h.newer, h.newerAt = h.newer, counts, now
	}
	return monitor.NIC{Total: counts, Recent: counts.Since(h.older)}
}
