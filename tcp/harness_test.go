package tcp

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/internal/host/netif"
	"weft/internal/wire"
)

const patience = 20 * time.Second

// host is a rail on loopback with one lane, and the events that the lane has given.
type host struct {
	t      *testing.T
	rail   *rail
	lane   *lane
	lastID transport.PathID
	events []transport.Event
}

func newHost(t *testing.T, address string) *host {
	t.Helper()
	nic := netif.Interface{Name: "lo", Index: 1, Addr: netip.MustParseAddr(address), Loopback: true}
	h := &host{t: t, rail: Open(Config{Interfaces: []netif.Interface{nic}, Guard: func(err error) { t.Error(err) }})[0].(*rail)}
	opened, err := h.rail.OpenLane()
	require.NoError(t, err)
	h.lane = opened.(*lane)
	t.Cleanup(func() {
		h.rail.Halt()
		assert.NoError(t, h.lane.Close())
	})
	return h
}

// twoHosts runs a test with each of the two as the one that dials shared sockets.
func twoHosts(t *testing.T, test func(t *testing.T, a, b *host)) {
	for name, first := range map[string]byte{"a dials": 0, "b dials": 2} {
		t.Run(name, func(t *testing.T) {
			a, b := newHost(t, "127.0.0.1"), newHost(t, "127.0.0.1")
			a.rail.secret[0], b.rail.secret[0] = first, 1
			test(t, a, b)
		})
	}
}

func (h *host) poll() (count int) {
	var events [4]transport.Event // few, so that some are left over
	count, err := h.lane.Poll(events[:])
	require.NoError(h.t, err)
	for _, event := range events[:count] {
		if event.Message = slices.Clone(event.Message); event.Kind != transport.Moved {
			h.events = append(h.events, event)
		}
	}
	return count
}

func pollUntil(holds func() bool, hosts ...*host) {
	for deadline := time.Now().Add(patience); !holds(); {
		require.False(hosts[0].t, time.Now().After(deadline), "it never came")
		moved := 0
		for _, h := range hosts {
			moved += h.poll()
		}
		if moved == 0 {
			time.Sleep(50 * time.Microsecond)
		}
	}
}

// end is one end of a path. At a receiver it gives each piece its part of memory, if there is any.
type end struct {
	*path
	host   *host
	memory []byte
	asked  int
}

func (e *end) Place(piece *wire.Piece) []byte {
	if e.asked++; int(piece.Total) > len(e.memory) {
		return nil
	}
	return piece.Of(e.memory)
}

func (h *host) newEnd(spec transport.PathSpec) *end {
	e := &end{host: h}
	if h.lastID++; !spec.Dials {
		spec.Placer = e
	}
	spec.ID = h.lastID
	made, err := h.lane.NewPath(spec)
	require.NoError(h.t, err)
	e.path = made.(*path)
	return e
}

// dial does the engine's part up to the sender's Connect.
func dial(from, to *host, spec transport.PathSpec) (sender, receiver *end) {
	spec.Dials = true
	sender, receiver = from.newEnd(spec), to.newEnd(transport.PathSpec{TrafficClass: spec.TrafficClass})
	require.NoError(from.t, receiver.Connect(sender.Offer()))
	require.NoError(from.t, sender.Connect(receiver.Offer()))
	return sender, receiver
}

// connect also passes a message each way.
func connect(from, to *host, spec transport.PathSpec) (sender, receiver *end) {
	sender, receiver = dial(from, to, spec)
	pollUntil(func() bool { return len(sender.got(transport.Up)) > 0 }, from, to)
	exchange(sender, receiver)
	return sender, receiver
}

func (e *end) got(kind transport.EventKind) []transport.Event {
	return slices.DeleteFunc(slices.Clone(e.host.events), func(event transport.Event) bool { return event.Path != e.id || event.Kind != kind })
}

func (e *end) send(message []byte) {
	require.NoError(e.host.t, e.Send(1, message, nil))
	require.NoError(e.host.t, e.Submit())
}

func (e *end) stream(piece wire.Piece, whole []byte) {
	require.NoError(e.host.t, e.Stream(2, &piece, piece.Of(whole)))
	require.NoError(e.host.t, e.Submit())
}

func exchange(first, second *end) {
	for _, way := range [][2]*end{{first, second}, {second, first}} {
		before, message := len(way[1].got(transport.Received)), pattern(wire.HeaderSize, byte(way[0].id))
		way[0].send(message)
		pollUntil(func() bool { return len(way[1].got(transport.Received)) > before }, first.host, second.host)
		require.Equal(first.host.t, message, way[1].got(transport.Received)[before].Message)
	}
}

// pattern has no zero byte.
func pattern(size int, salt byte) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(i%251) ^ salt | 0x80
	}
	return data
}

func whole(size int) wire.Piece { return wire.Piece{Total: uint32(size), Size: uint32(size)} }
