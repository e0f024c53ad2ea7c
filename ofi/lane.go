package ofi

import (
	"errors"
	"sync"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

const (
	maxMessage = wire.HeaderSize + wire.MaxSmall
	slotSize   = wire.MaxSmall + 64
	// receiveSlots cannot be overrun: tcp stops reading a socket while no
	// receive is posted, and every Poll posts again those that the last one used.
	receiveSlots = 32
	// Connection events cost a system call to look for, and are rare.
	pollsPerEventCheck = 1024
)

// lane is a domain, and the receive slots that its endpoints share.
type lane struct {
	rail    *rail
	domain  *libfabric.Domain
	sleeper *sys.Sleeper

	slots       []byte
	unposted    []libfabric.Context
	completions [receiveSlots]libfabric.Completion

	paths      map[transport.PathID]*path
	dialing    int
	untilCheck int

	arrivals struct {
		sync.Mutex
		list    []arrival
		pending atomic.Bool
	}
}

// arrival is what the listener passes to a path: its connection, or why none came.
type arrival struct {
	path    *path
	passive *libfabric.Listener
	request *libfabric.Request
	err     error
}

func (r *rail) OpenLane() (transport.Lane, error) {
	l := &lane{rail: r, paths: map[transport.PathID]*path{}}
	var err error
	if l.domain, err = r.openDomain(); err != nil {
		return nil, err
	}
	if l.sleeper, err = sys.NewSleeper(l.domain.Completions.Descriptor); err != nil {
		return nil, errors.Join(err, r.closeDomain(l.domain))
	}
	if l.slots, err = sys.Map(receiveSlots * slotSize); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	for slot := range libfabric.Context(receiveSlots) {
		l.unposted = append(l.unposted, receiveContext|slot)
	}
	return l, nil
}

func (l *lane) slot(context libfabric.Context) []byte {
	return l.slots[int(context&^receiveContext)*slotSize:][:maxMessage]
}

func (l *lane) Poll(events []transport.Event) (int, error) {
	for _, context := range l.unposted {
		if err := l.domain.Receive(l.slot(context), context); err != nil {
			return 0, err
		}
	}
	l.unposted = l.unposted[:0]

	read, failure, err := l.domain.Completions.Read(l.completions[:min(len(events), receiveSlots)])
	if err != nil {
		return 0, err
	}
	if failure != nil {
		events[0] = l.translateFailure(failure)
		return 1, nil
	}
	for i := range read {
		events[i] = l.translate(&l.completions[i])
	}
	if l.untilCheck--; l.untilCheck > 0 && l.dialing == 0 && !l.arrivals.pending.Load() {
		return read, nil
	}
	added, err := l.pollConnections(events[read:read:len(events)])
	return read + len(added), err
}

func (l *lane) translate(c *libfabric.Completion) transport.Event {
	switch {
	case c.Flags&libfabric.RemoteWrite != 0:
		id, piece, length := unpackData(c.Data)
		return transport.Event{Kind: transport.Landed, Path: id, Piece: piece, Length: length}
	case c.Context&receiveContext != 0:
		l.unposted = append(l.unposted, c.Context)
		id, _, _ := unpackData(c.Data)
		return transport.Event{Kind: transport.Received, Path: id, Message: l.slot(c.Context)[:c.Length]}
	}
	id, op := unpackContext(c.Context)
	return transport.Event{Kind: transport.Completed, Path: id, Op: op}
}

// translateFailure names no path for an incoming transfer. Its endpoint's
// shutdown event does.
func (l *lane) translateFailure(f *libfabric.Failure) transport.Event {
	event := transport.Event{Kind: transport.Down, Err: f.Err}
	switch {
	case f.Flags&libfabric.RemoteWrite != 0:
	case f.Context&receiveContext != 0:
		l.unposted = append(l.unposted, f.Context)
	default:
		event.Path, _ = unpackContext(f.Context)
	}
	if errors.Is(f.Err, unix.ECANCELED) {
		event.Err = errConnectionClosed
	}
	return event
}

var errConnectionClosed = errors.New("the TCP connection was closed or reset; check the link, and any firewall or NAT between the hosts")

// pollConnections appends connection events, within the capacity of events.
func (l *lane) pollConnections(events []transport.Event) ([]transport.Event, error) {
	for len(events) < cap(events) {
		if a, found := l.nextArrival(); found {
			if err := a.path.accept(a); err != nil {
				events = append(events, transport.Event{Kind: transport.Down, Path: a.path.id, Err: err})
			}
			continue
		}
		change, found, err := l.domain.Events.Read()
		if !found {
			l.untilCheck = pollsPerEventCheck
			return events, err
		}
		p := l.paths[transport.PathID(change.Context)]
		switch {
		case p == nil:
		case change.Err != nil:
			p.stopDialing()
			events = append(events, transport.Event{Kind: transport.Down, Path: p.id, Err: change.Err})
		case change.Kind == libfabric.Shutdown:
			p.stopDialing()
			events = append(events, transport.Event{Kind: transport.Down, Path: p.id, Err: errConnectionClosed})
		case p.stopDialing():
			p.findSocket()
			events = append(events, transport.Event{Kind: transport.Up, Path: p.id})
		}
	}
	return events, nil
}

func (l *lane) deliver(a arrival) {
	l.arrivals.Lock()
	defer l.arrivals.Unlock()
	l.arrivals.list = append(l.arrivals.list, a)
	l.arrivals.pending.Store(true)
	l.Wake()
}

func (l *lane) nextArrival() (a arrival, found bool) {
	l.arrivals.Lock()
	defer l.arrivals.Unlock()
	if found = len(l.arrivals.list) > 0; found {
		a, l.arrivals.list = l.arrivals.list[0], l.arrivals.list[1:]
	}
	l.arrivals.pending.Store(found)
	return a, found
}

func (l *lane) Arm() error {
	l.untilCheck = 0
	return nil
}

func (l *lane) Wait(timeout time.Duration) error {
	if l.sleeper.Readable() {
		l.domain.Completions.ClearSignal()
		return nil
	}
	return l.sleeper.Sleep(timeout)
}

func (l *lane) Wake() { l.sleeper.Wake() }

func (l *lane) Close() error {
	for a, found := l.nextArrival(); found; a, found = l.nextArrival() {
		_ = a.path.accept(a) // the path is closed, so this only rejects the request
	}
	err := l.rail.closeDomain(l.domain)
	if err == nil && l.slots != nil { // only this domain had them, and it never registered them
		err = sys.Unmap(l.slots)
	}
	return errors.Join(err, l.sleeper.Close())
}
