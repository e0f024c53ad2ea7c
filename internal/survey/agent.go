package survey

import (
	"slices"
	"sync"
	"time"

	"go.uber.org/atomic"

	"weft/internal/control"
	"weft/internal/fault"
	"weft/internal/monitor"
	"weft/internal/sys"
)

// exitTimeout is how long exit waits for the last notes to leave, and for the end of a reported wait to be checked.
const exitTimeout = 2 * time.Second

type member = Member[control.Neighbour]

// Agent runs a Member on a thread of its own, which starts with the first event. Only Exit waits for it.
type Agent struct {
	member  *member
	network *network
	guard   fault.Guard

	start    func()
	wake     chan struct{}
	reported atomic.Pointer[[]monitor.Verdict]
	isKnown  atomic.Bool // to its neighbours
	// isDone is set once the thread has nothing left to do before exit.
	isDone atomic.Bool

	mu     sync.Mutex
	events []func(*member, time.Time)
}

// NewAgent returns the agent of the process that listens on address.
func NewAgent(process Process, address monitor.Address, timeout time.Duration, failed fault.Guard) *Agent {
	a := &Agent{network: &network{address: address}, wake: make(chan struct{}, 1)}
	a.member = NewMember(process, a.network, timeout, sys.RandomUint64())
	a.guard = func(err error) {
		a.isKnown.Store(false)
		failed(err)
	}
	a.start = sync.OnceFunc(func() { a.guard.Go(a.run) })
	return a
}

// UseSessions lets notes cross to other hosts.
func (a *Agent) UseSessions(node *control.Node) { a.network.node.Store(node) }

// Opened follows the opening of a communicator.
func (a *Agent) Opened() {
	a.isKnown.Store(true)
	a.post((*member).Opened)
}

// Closed takes the last record of a communicator.
func (a *Agent) Closed(last monitor.Communicator) {
	a.post(func(m *member, now time.Time) { m.Closed(last, now) })
}

// Suspect asks for a survey. It returns false if the process has shown no calls, so that none would help.
func (a *Agent) Suspect() bool {
	if a.isKnown.Load() {
		a.post((*member).Suspect)
	}
	return a.isKnown.Load()
}

// Reported returns the wait that this process has reported, until it ends.
func (a *Agent) Reported() []monitor.Verdict {
	if reported := a.reported.Load(); reported != nil {
		return *reported
	}
	return nil
}

// Gather is monitor.Answers.Job.
func (a *Agent) Gather(reply func([]byte)) {
	a.post(func(m *member, now time.Time) { m.Gather(reply, now) })
}

// HandleLocal is monitor.Answers.Note.
func (a *Agent) HandleLocal(note []byte) {
	a.post(func(m *member, now time.Time) { m.HandleLocal(note, now) })
}

// HandleNote implements control.Notes.
func (a *Agent) HandleNote(from control.Neighbour, note []byte) {
	a.post(func(m *member, now time.Time) { m.HandleRemote(from, note, now) })
}

// HandleEnd implements control.Notes.
func (a *Agent) HandleEnd(of control.Neighbour, end control.End) {
	state := map[control.End]monitor.State{control.Died: monitor.Died, control.Unreachable: monitor.Silent}[end]
	a.post(func(m *member, now time.Time) { m.HandleEnd(of, state, now) })
}

// Exit tells the neighbours that the process ends of its own accord.
func (a *Agent) Exit() {
	if !a.isKnown.Load() {
		return
	}
	a.post((*member).Exit)
	for start := time.Now(); !a.isDone.Load() && a.isKnown.Load() && time.Since(start) < exitTimeout; {
		sys.Pause(time.Millisecond)
	}
}

func (a *Agent) post(event func(*member, time.Time)) {
	// A thread that has failed or is stuck must not make the list grow for ever.
	const maxEvents = 1 << 16
	a.mu.Lock()
	if len(a.events) < maxEvents {
		a.events = append(a.events, event)
	}
	a.mu.Unlock()
	a.start()
	a.ring()
}

func (a *Agent) ring() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *Agent) handleEvents() {
	a.mu.Lock()
	events := a.events
	a.events = nil
	a.mu.Unlock()
	for _, event := range events {
		event(a.member, time.Now())
	}
}

func (a *Agent) run() {
	var alarms []time.Time // each has a thread asleep, as a timer would need descriptors
	for range a.wake {
		// Answers that came while an event was handled must not be found overdue.
		a.handleEvents()
		a.handleEvents()
		now := time.Now()
		next := a.member.Tick(now)
		a.reported.Store(new(a.member.Reported()))
		a.isDone.Store(a.member.HasLeft())

		alarms = slices.DeleteFunc(alarms, func(at time.Time) bool { return !at.After(now) })
		if !next.IsZero() && !slices.ContainsFunc(alarms, func(at time.Time) bool { return !at.After(next) }) {
			alarms = append(alarms, next)
			a.guard.Go(func() {
				sys.Pause(time.Until(next))
				a.ring()
			})
		}
	}
}

// network is the host's sockets and the control channel.
type network struct {
	address monitor.Address
	node    atomic.Pointer[control.Node] // nil with the profiler alone
}

func (n *network) Address() monitor.Address { return n.address }

func (n *network) Locals() []monitor.Address {
	all, _ := monitor.Addresses() // without /proc, the host's other ranks are unknown
	return all
}

func (n *network) Sessions() []control.Neighbour {
	if node := n.node.Load(); node != nil {
		return node.Neighbours()
	}
	return nil
}

func (n *network) Send(to Link[control.Neighbour], note []byte) monitor.State {
	if to.Local != "" {
		return monitor.SendNote(to.Local, note)
	}
	if node := n.node.Load(); node != nil && node.SendNote(to.Session, note) {
		return monitor.Running
	}
	return "" // HandleEnd says why
}

func (n *network) Greet(note []byte) {
	if node := n.node.Load(); node != nil {
		node.Greet(note)
	}
}
