package control

import (
	"bufio"
	"errors"
	"io"
	"maps"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/random"
	"weft/internal/wire"
)

// link is one TCP connection and the conversations on it. The side that dialed
// starts them all, and hangs up after the last. The node's mutex guards it.
type link struct {
	node   *Node
	peer   Peer
	called *random.Secret // nil on the side that accepted

	parties map[uint64]Party
	lastID  uint64
	outbox  []wire.Message
	wake    chan struct{}
	retired bool
}

func (n *Node) newLink(peer Peer) *link {
	l := &link{node: n, peer: peer, parties: map[uint64]Party{}, wake: make(chan struct{}, 1)}
	n.links[l] = struct{}{}
	return l
}

// run serves the connection until it ends, or reports why there is none. It
// returns what it told the parties.
func (l *link) run(conn *net.TCPConn, err error) error {
	if err == nil {
		l.node.config.Guard.Go(func() { l.write(conn) })
		err = lossOf(l.read(conn))
		_ = conn.Close() // the writer may have been first
	}
	l.node.mu.Lock()
	l.retire()
	parties := slices.Collect(maps.Values(l.parties))
	clear(l.parties)
	l.node.mu.Unlock()
	for _, party := range parties {
		party.Lose(err)
	}
	return err
}

func lossOf(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, unix.ECONNRESET) {
		return fault.Remote.Errorf("the peer's process has exited or was killed. Look in its log for the first error")
	}
	return fault.Remote.Errorf("the control connection to the peer is lost: %w. Check that host and the network to it", err)
}

func (l *link) read(conn *net.TCPConn) error {
	reader := bufio.NewReader(conn)
	for {
		message, err := wire.ReadFrame[wire.Message](reader, wire.MaxFrame)
		if err != nil {
			return err
		}
		l.node.mu.Lock()
		party := l.parties[message.Comm]
		l.node.mu.Unlock()
		if party != nil {
			party.Hear(message)
		} else if message.Open != nil && l.called == nil {
			l.answer(message)
		}
	}
}

func (l *link) answer(message *wire.Message) {
	party := l.node.host.Answer(conversation{l, message.Comm}, message.Open)
	if party != nil {
		l.node.mu.Lock()
		defer l.node.mu.Unlock()
		l.parties[message.Comm] = party
	}
}

func (l *link) write(conn *net.TCPConn) {
	for retired := false; !retired; {
		<-l.wake
		l.node.mu.Lock()
		messages := l.outbox
		l.outbox, retired = nil, l.retired
		l.node.mu.Unlock()
		var frames []byte
		for i := range messages {
			frames = wire.AppendFrame(frames, &messages[i])
		}
		if _, err := conn.Write(frames); err != nil {
			return // the reader meets the same error, after what has arrived
		}
	}
	// Closing both ways with input unread would discard what is still unsent.
	_ = conn.CloseWrite()
}

// retire lets the writer finish and hang up.
func (l *link) retire() {
	l.retired = true
	delete(l.node.links, l)
	if l.called != nil && l.node.dialed[*l.called] == l {
		delete(l.node.dialed, *l.called)
	}
	l.wakeWriter()
}

func (l *link) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

type conversation struct {
	link *link
	id   uint64
}

func (c conversation) Peer() Peer { return c.link.peer }

func (c conversation) Say(message wire.Message) {
	c.link.node.mu.Lock()
	defer c.link.node.mu.Unlock()
	if !c.link.retired {
		message.Comm = c.id
		c.link.outbox = append(c.link.outbox, message)
		c.link.wakeWriter()
	}
}

func (c conversation) End() {
	c.link.node.mu.Lock()
	defer c.link.node.mu.Unlock()
	delete(c.link.parties, c.id)
	if c.link.called != nil && len(c.link.parties) == 0 {
		c.link.retire()
	}
}
