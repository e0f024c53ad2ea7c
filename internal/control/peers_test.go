package control

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/host/netif"
	"weft/internal/log"
	"weft/internal/wire"
)

// hang is how long anything may take.
const hang = 20 * time.Second

// listener is a Handler, and the Host that gives it the first conversation.
type listener struct {
	received chan string
	lost     chan error
	answered chan Conversation
	notes    chan []byte
	ends     chan End
}

func newListener() *listener {
	return &listener{make(chan string, 4096), make(chan error, 1), make(chan Conversation, 1), make(chan []byte, 8), make(chan End, 8)}
}

func (l *listener) Handle(message *wire.Message) { l.received <- message.Stall }
func (l *listener) HandleLoss(cause error)       { l.lost <- cause }
func (l *listener) Refuse(uint64, error)         {}

func (l *listener) Answer(c Conversation, _ *wire.Open) Handler {
	l.answered <- c
	return l
}

func next[T any](t *testing.T, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(hang):
		t.Fatal("nothing came")
	}
	return value
}

// peer is one end of a conversation.
type peer struct {
	*listener
	Conversation
	node *Node
}

func newPeer(t *testing.T, name string) *peer {
	p := &peer{listener: newListener()}
	p.node = NewNode(Config{
		Identity:    wire.Identity{Host: name, Versions: wire.Spoken()},
		Interfaces:  []netif.Interface{{Addr: netip.MustParseAddr("127.0.0.1")}, {Addr: netip.MustParseAddr("127.0.0.2")}},
		DialTimeout: hang, OutageTimeout: time.Minute, SilenceTimeout: 750 * time.Millisecond,
		Log: func(log.Level, string) {}, Guard: func(panicked error) { panic(panicked) }, Notes: p.listener,
	}, p.listener)
	t.Cleanup(p.node.Close)
	return p
}

func (p *peer) callLocked(t *testing.T, handle wire.Handle) {
	var err error
	p.Conversation, err = p.node.Call(handle, p.listener)
	require.NoError(t, err)
	p.Send(wire.Message{Open: &wire.Open{Listener: handle.Listener}})
}

func (p *peer) handle(t *testing.T) wire.Handle {
	handle, err := p.node.Handle(1)
	require.NoError(t, err)
	return handle
}

// converse returns two peers that have both of their connections.
func converse(t *testing.T) (caller, called *peer) {
	caller, called = newPeer(t, "caller"), newPeer(t, "called")
	caller.callLocked(t, called.handle(t))
	called.Conversation = next(t, called.answered)
	caller.awaitLinks(t)
	return caller, called
}

func (p *peer) eachLink(do func(*link)) {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	for _, s := range p.node.sessions {
		for _, l := range s.links {
			do(l)
		}
	}
}

func (p *peer) awaitLinks(t *testing.T) {
	t.Helper()
	require.Eventually(t, func() bool {
		count := 0
		p.eachLink(func(*link) { count++ })
		return count == wantedLinks
	}, hang, time.Millisecond)
}
