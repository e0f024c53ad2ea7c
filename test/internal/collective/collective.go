// Package collective drives a profiler's table as NCCL does, with no GPU. Tests use it through harness.Communicator.
//
// It follows NCCL's source: 2.27 for v4, 2.28 for v5, and 2.30 and later for v6 and v7. So it sorts a group's collectives, rewrites
// some calls and hides others, fills unset fields with garbage, and gives kernel events and replays on other threads.
package collective

import (
	"cmp"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"time"
)

// The versions of the table.
const (
	Oldest = 4
	Newest = 7
)

// Spec describes one rank's part in a communicator.
type Spec struct {
	ID         uint64
	Name       string
	Size, Rank int
	Hosts      int // by default Size
	Version    int // by default Newest
	// UsesNetwork gives each launch network operations, which stay open until the GPU ends it.
	UsesNetwork bool
}

// Call is one call to NCCL.
type Call struct {
	Op    string // as NCCL names it, such as AllReduce, Send or Recv
	Count uint64
	Type  string // such as ncclInt8; by default ncclFloat32
	Peer  int    // or the root
	Way   Way
}

// Way is how NCCL carries out a collective.
type Way int

// The ways.
const (
	ByKernel Way = iota
	BySymmetricKernel
	ByCopyEngine
)

func (c Call) isP2P() bool { return c.Op == "Send" || c.Op == "Recv" }

// inBytes is what NCCL makes of a call when it queues it.
func (c Call) inBytes() Call {
	if c.Op == "AllGather" || c.Op == "Broadcast" {
		sizes := map[string]uint64{"ncclInt8": 1, "Unknown": 1, "ncclFloat16": 2, "ncclBfloat16": 2, "ncclInt32": 4, "ncclFloat32": 4, "ncclInt64": 8, "ncclFloat64": 8}
		c.Count, c.Type = c.Count*sizes[c.Type], "ncclInt8"
	}
	return c
}

// Action is a step of NCCL or of the GPU.
type Action string

// The actions.
const (
	Open     Action = "open"     // Spec, Library and Driver
	Enter    Action = "enter"    // Calls join the process's group, and NCCL is connecting
	Capture  Action = "capture"  // likewise, into a graph whose replays need the Proxy or not
	Return   Action = "return"   // the group ends before its launch, as it does where NCCL does not block
	Launch   Action = "launch"   // the whole group, on all of its communicators
	Abort    Action = "abort"    // another thread finalizes the communicator in the middle of its launch
	Replay   Action = "replay"   // the communicator's latest graph
	Begin    Action = "begin"    // the GPU begins the oldest launch that has not ended
	End      Action = "end"      // it ends that launch, which Took so long
	Finalize Action = "finalize" // it also closes the library
)

// Step is an action on one communicator. Those are numbered from 0, in the order of their opening.
type Step struct {
	Action          Action
	On              int
	Spec            Spec          `json:",omitzero"`
	Library, Driver string        `json:",omitempty"`
	Calls           []Call        `json:",omitempty"`
	Proxy           bool          `json:",omitempty"`
	Took            time.Duration `json:",omitempty"`
}

// channels is how many take part in each call.
const channels = 2

type task struct {
	Call
	mask               int
	api, event         handle
	kernels, transfers [channels]handle
}

// plan is what one kernel does.
type plan struct {
	tasks           []task
	captured, proxy bool
	stream          stream
	begun           bool
}

type communicator struct {
	Spec
	table
	context        handle
	sequences      map[string]uint64
	entered, graph plan
	queue          []*plan
	gpuTime        uint64
}

// Process is the NCCL of one process. The zero value is ready.
type Process struct {
	caller, other thread
	communicators []*communicator
	joined        []*communicator
	group         handle
	inGroup       bool
}

// thread runs one function at a time, always on the same thread of the system.
type thread chan func()

func (t *thread) run(work func()) {
	if *t == nil {
		*t = make(thread)
		go func(queue thread) {
			runtime.LockOSThread()
			for next := range queue {
				next()
			}
		}(*t)
	}
	*t <- work
	*t <- func() {} // taken once the work is done
}

// Do carries out the steps.
func (p *Process) Do(steps []Step) (err error) {
	p.caller.run(func() {
		for i := 0; i < len(steps) && err == nil; i++ {
			err = p.do(steps[i])
		}
	})
	return err
}

func (p *Process) do(step Step) error {
	if step.Action == Open {
		return p.open(step)
	}
	c := p.communicators[step.On]
	if (step.Action == Begin || step.Action == End) && len(c.queue) == 0 {
		return fmt.Errorf("the GPU has nothing to %s", step.Action)
	}
	switch step.Action {
	case Enter, Capture:
		c.entered.captured, c.entered.proxy = step.Action == Capture, step.Proxy
		for _, call := range step.Calls {
			p.enter(c, call)
		}
	case Return:
		p.endGroup(c)
	case Launch, Abort:
		for _, joined := range p.joined {
			joined.launch(p.group, func() {
				if step.Action == Abort && joined == c {
					p.other.run(func() { c.finalize(c.context) })
				}
			})
		}
		p.joined = nil
		p.endGroup(c)
	case Replay:
		replay := plan{tasks: slices.Clone(c.graph.tasks), captured: true, stream: newStream(false)}
		if c.graph.proxy {
			p.other.run(func() { c.show(&replay) })
		}
		c.queue = append(c.queue, &replay)
	case Begin:
		p.other.run(c.begin)
	case End:
		p.other.run(func() { c.end(step.Took) })
	case Finalize:
		c.finalize(c.context)
	}
	return nil
}

func (p *Process) open(step Step) (err error) {
	c := &communicator{Spec: step.Spec, sequences: map[string]uint64{}, gpuTime: uint64(time.Now().UnixNano())}
	c.Hosts = cmp.Or(c.Hosts, c.Size)
	if _, err := load(step.Driver); err != nil {
		return err
	}
	if c.table, err = openTable(step.Library, cmp.Or(c.Version, Newest)); err != nil {
		return err
	}
	c.context = c.init(c.Spec)
	p.communicators = append(p.communicators, c)
	return nil
}

func boolean(b bool) uint64 {
	if b {
		return garbage&^0xff | 1
	}
	return garbage &^ 0xff
}

func integer(i int) uint64 { return garbage&^0xffffffff | uint64(uint32(i)) }

func (p *Process) enter(c *communicator, call Call) {
	if !call.isP2P() && (call.Count == 0 || c.Size == 1) || call.Way == ByCopyEngine && c.version < 6 {
		return
	}
	call.Type = cmp.Or(call.Type, "ncclFloat32")
	if !slices.Contains(p.joined, c) {
		p.joined = append(p.joined, c)
	}
	t := task{Call: call.inBytes(), mask: currentMask()}
	if captured := boolean(c.entered.captured); c.version >= 5 && t.mask != 0 {
		if !p.inGroup {
			p.group, p.inGroup = c.start(c.context, eventGroupAPI, 0, fields{captured}), true
			c.noteState(p.group, stateGroupStartStop, nil)
		}
		if call.isP2P() {
			t.api = c.start(c.context, eventP2PAPI, p.group, fields{text(call.Op), call.Count, text(call.Type), 0, captured})
		} else {
			t.api = c.start(c.context, eventCollAPI, p.group, fields{text(call.Op), call.Count, text(call.Type), integer(call.Peer), 0, captured})
		}
		c.stop(t.api)
	}
	if call.Op == "Broadcast" && c.version >= 6 || call.Way == BySymmetricKernel && c.version < 7 {
		t.mask = 0
	}
	c.entered.tasks = append(c.entered.tasks, t)
}

func (p *Process) endGroup(c *communicator) {
	if p.inGroup {
		c.noteState(p.group, stateGroupEndStart, nil)
		c.stop(p.group)
	}
	p.inGroup = false
}

func (p *plan) asks(kind int) bool {
	return slices.ContainsFunc(p.tasks, func(t task) bool { return t.mask&kind != 0 && t.Way != ByCopyEngine })
}

func (c *communicator) launch(group handle, meanwhile func()) {
	next := c.entered
	c.entered, next.stream = plan{}, newStream(next.captured)
	slices.SortStableFunc(next.tasks, func(a, b task) int {
		if a.isP2P() || b.isP2P() {
			return cmp.Compare(boolean(a.isP2P()), boolean(b.isP2P()))
		}
		return cmp.Or(strings.Compare(a.Op, b.Op), cmp.Compare(a.Count, b.Count))
	})
	var event handle
	if c.version >= 5 && next.asks(eventLaunch) {
		event = c.start(c.context, eventLaunch, group, fields{next.stream.address()})
	}
	meanwhile()
	next.stream.launch()
	c.stop(event)
	next.proxy = next.proxy || c.UsesNetwork || next.asks(eventKernel)
	if !next.captured || !next.proxy {
		c.show(&next)
	}
	if next.captured {
		c.graph = next
	} else {
		c.queue = append(c.queue, &next)
	}
}

// show gives the events of a plan's tasks.
func (c *communicator) show(p *plan) {
	var group handle
	if p.asks(eventGroup | eventColl | eventP2P | eventKernel) {
		group = c.start(c.context, eventGroup, 0, nil)
	}
	for i := range p.tasks {
		t := &p.tasks[i]
		parent := t.api
		if c.version == 4 {
			parent = group
		}
		collective := fields{c.sequences[t.Op], text(t.Op), garbage, garbage, t.Count, integer(t.Peer), text(t.Type), garbage&^0xff | channels}
		switch {
		case t.Way == ByCopyEngine:
			if t.mask&eventCopyEngine != 0 {
				c.stop(c.start(c.context, eventCopyEngine, parent, collective[:7]))
			}
			t.mask = 0
		case t.isP2P() && t.mask&(eventP2P|eventKernel) != 0:
			t.event = c.start(c.context, eventP2P, parent, fields{text(t.Op), garbage, text(t.Type), t.Count, integer(t.Peer)})
		case !t.isP2P() && t.mask&(eventColl|eventKernel) != 0:
			t.event = c.start(c.context, eventColl, parent, collective)
		}
		if c.UsesNetwork && t.mask&eventProxyOp != 0 {
			c.startTransfers(t)
		}
		if !p.captured || t.mask&eventKernel != 0 {
			c.sequences[t.Op]++
		}
	}
	for _, t := range p.tasks {
		c.stop(t.event)
	}
	c.stop(group)
}

func (c *communicator) startTransfers(t *task) {
	var unused uint64
	for channel := range t.transfers {
		t.transfers[channel] = c.start(c.context, eventProxyOp, t.event, fields{integer(os.Getpid())})
		c.noteState(t.transfers[channel], stateInProgress, &unused)
	}
	// Neither of these ends: CollNet's, and one for another process, whose context may equal this one or be any address.
	c.start(c.context, eventProxyOp, t.event, fields{integer(os.Getpid())})
	c.noteState(c.start(c.context, eventProxyOp, garbage, fields{integer(os.Getppid())}), stateInProgress, &unused)
	c.noteState(c.start(garbage, eventProxyOp, garbage, fields{integer(os.Getpid())}), stateInProgress, &unused)
}

func (c *communicator) begin() {
	p := c.queue[0]
	for i := range p.tasks {
		if t := &p.tasks[i]; !p.begun && t.mask&eventKernel != 0 && t.Count > 0 {
			for channel := range t.kernels { // the last one that NCCL shows began first
				t.kernels[channel] = c.start(c.context, eventKernel, t.event, fields{uint64(channel), c.gpuTime + uint64(channels-1-channel)})
			}
		}
	}
	p.begun = true
}

func (c *communicator) end(took time.Duration) {
	c.begin()
	p := c.queue[0]
	c.queue, c.gpuTime = c.queue[1:], c.gpuTime+uint64(took)
	p.stream.finish(took)
	for _, t := range p.tasks {
		for channel, kernel := range t.kernels {
			ended := c.gpuTime - uint64(channel)
			c.noteState(kernel, stateKernelStop, &ended)
			c.stop(kernel)
			c.stop(t.transfers[channel])
		}
	}
}
