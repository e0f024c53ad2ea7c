package plugin

import (
	"slices"
	"strings"
	"sync"
	"time"

	"weft/internal/config"
	"weft/internal/monitor"
)

// Record is what NCCL's profiler interface has told of one communicator. Records are compared with ==.
type Record interface {
	// Read gives all that is kept, with one Exchange for each peer.
	Read() monitor.Communicator
}

// Activity gives a count that grows with every call on any communicator, and the time since the latest.
// A call counts as soon as it is entered. The age means nothing while the count is zero.
type Activity func() (count uint64, age time.Duration)

// profiler is weft's part as NCCL's profiler, which needs no network back end.
type profiler struct {
	start sync.Once

	// mu is held while a record is read, so that NCCL cannot close it meanwhile.
	mu       sync.Mutex
	activity Activity // nil unless NCCL uses the profiler
	records  []Record
}

// StartProfiler precedes each communicator, with or without Init. It says which calls to time on the GPU.
func (p *Plugin) StartProfiler(activity Activity) config.Timing {
	p.profiler.start.Do(func() {
		p.monitor.started.Do(p.startAlone)
		p.monitor.openConsole() // whichever network NCCL_NET names
		p.profiler.mu.Lock()
		p.profiler.activity = activity
		p.profiler.mu.Unlock()
		p.serveSnapshots()
		p.log.Infof("version %s records NCCL's calls", config.Release)
	})
	return p.monitor.settings.Timing
}

// startAlone also says what is wrong with weft's own settings, as no Init has.
func (p *Plugin) startAlone() {
	p.startMonitoring()
	for _, reading := range p.monitor.readings {
		switch {
		case !strings.HasPrefix(reading.Name, "NCCL_WEFT_"):
		case reading.Err != nil:
			p.log.Warnf("%v. The profiler goes on with the default", reading.Err)
		case reading.Warning != nil:
			p.log.Warnf("%v", reading.Warning)
		}
	}
}

// OpenCommunicator follows StartProfiler, for a communicator of two ranks or more.
func (p *Plugin) OpenCommunicator(record Record) {
	p.profiler.mu.Lock()
	p.profiler.records = append(p.profiler.records, record)
	p.profiler.mu.Unlock()
	p.agent.Load().Opened()
}

// CloseCommunicator ends the use of a record. NCCL does not say whether it destroys or aborts the communicator.
func (p *Plugin) CloseCommunicator(record Record) {
	p.profiler.mu.Lock()
	p.profiler.records = slices.DeleteFunc(p.profiler.records, func(open Record) bool { return open == record })
	p.profiler.mu.Unlock()
	final := condense(record.Read())
	final.Closed = true
	p.monitor.recordClose(final)
	p.agent.Load().Closed(final)
}

// lastCall is the profiler's Activity, or zeros.
func (p *Plugin) lastCall() (count uint64, age time.Duration) {
	p.profiler.mu.Lock()
	defer p.profiler.mu.Unlock()
	if p.profiler.activity == nil {
		return 0, 0
	}
	return p.profiler.activity()
}

// communicators are in the order of their opening.
func (p *Plugin) communicators() (open []monitor.Communicator) {
	p.profiler.mu.Lock()
	defer p.profiler.mu.Unlock()
	for _, record := range p.profiler.records {
		open = append(open, condense(record.Read()))
	}
	return open
}

// condense keeps a snapshot small.
func condense(c monitor.Communicator) monitor.Communicator {
	const finishedCalls = 4
	c.Calls = slices.DeleteFunc(c.Calls, func(call monitor.Call) bool { return call.Number+finishedCalls <= c.Finished })
	for i, call := range c.Calls {
		if call.GPU != "" && call.Number <= c.Finished { // NCCL can lose a kernel event
			c.Calls[i].GPU = monitor.Ended
		}
	}
	var runs []monitor.Exchange
	for _, next := range c.Exchanges {
		if last := len(runs) - 1; last >= 0 && runs[last].Last+1 == next.First && isAlike(runs[last].Send, next.Send) && isAlike(runs[last].Receive, next.Receive) {
			runs[last].Last = next.Last
		} else {
			runs = append(runs, next)
		}
	}
	c.Exchanges = runs
	return c
}

// isAlike says whether one send or receive can stand for another.
func isAlike(a, b monitor.Call) bool {
	const sameTime = 0.1
	return a.Number == b.Number && a.GPU == b.GPU && max(a.Age-b.Age, b.Age-a.Age) <= sameTime
}
