package control

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"weft/internal/wire"
)

// ackEvery bounds what a peer keeps for a side that has nothing to send.
const ackEvery = 16

// sessionKey tells apart the two ends of a process's session with itself.
type sessionKey struct {
	id    uint64
	dials bool
}

// session is the stream of messages between two processes. It outlives any one
// TCP connection: each message goes over all of them, is kept until it is
// acknowledged, and is handled once. The side that dialed starts every
// conversation, and hangs up after the last. The node's mutex guards it.
type session struct {
	node *Node
	key  sessionKey
	peer wire.Peer

	handlers map[uint64]Handler
	lastComm uint64
	// handling is held while a handler is told, so that calls to it do not overlap.
	handling sync.Mutex

	links          []*link
	unacked        []wire.Message // sent, and not known to be received
	sent, received uint64
	unanswered     int // messages received since one was sent

	note []byte // the parts that have come so far; guarded by handling

	greeted, retired, lost bool
	watch
	dialer
	patience      patience
	strays        map[netip.Addr]int
	firstListener uint64 // on the side that was dialed
}

func (n *Node) newSessionLocked(key sessionKey, peer wire.Peer) *session {
	s := &session{node: n, key: key, peer: peer, handlers: map[uint64]Handler{}, strays: map[netip.Addr]int{}}
	s.patience.least = n.config.SilenceTimeout
	n.sessions[key] = s
	s.greetLocked()
	if !n.timerRuns {
		n.timerRuns = true
		n.config.Guard.Go(n.runTimer)
	}
	return s
}

// attachLocked adds a connection, with the peer's hello. It returns nil if that comes too late.
func (s *session) attachLocked(conn *net.TCPConn, hello *wire.Hello) *link {
	if s.retired || len(s.liveLinksLocked()) >= maxLinks {
		return nil
	}
	l := &link{session: s, conn: conn, ends: endsOf(conn), wake: make(chan struct{}, 1)}
	s.links = append(s.links, l)
	s.watch, s.established = watch{}, true
	// A hello may have waited behind news of a change, so it takes no address away.
	s.learnLocked(slices.Concat(hello.Addresses, s.addresses))
	s.node.config.Guard.Go(l.read)
	s.node.config.Guard.Go(l.write)
	l.wakeWriter()
	s.pruneLocked()
	s.redialLocked()
	return l
}

// liveLinksLocked returns the connections that are answered in time, oldest first.
func (s *session) liveLinksLocked() []*link {
	return slices.DeleteFunc(slices.Clone(s.links), func(l *link) bool {
		return l.waited >= s.patience.lateAfter() || !s.sameHost && s.node.layout.isDead(l.local)
	})
}

func (s *session) sendLocked(message wire.Message) {
	if s.retired {
		return
	}
	s.sent++
	message.Seq, message.Ack, s.unanswered = s.sent, s.received, 0
	s.unacked = append(s.unacked, message)
	for _, l := range s.links {
		l.wakeWriter()
	}
}

// handle passes on a message, unless another connection brought it first.
func (s *session) handle(message *wire.Message) {
	s.handling.Lock()
	defer s.handling.Unlock()
	handler, isNew := s.accept(message)
	switch {
	case isNew && message.Note != nil:
		s.addToNote(message)
	case handler != nil:
		handler.Handle(message)
	case isNew && message.Open != nil && !s.key.dials:
		if handler = s.node.host.Answer(conversation{s, message.Comm}, message.Open); handler != nil {
			s.node.mu.Lock()
			defer s.node.mu.Unlock()
			s.handlers[message.Comm] = handler
		}
	}
}

func (s *session) accept(message *wire.Message) (handler Handler, isNew bool) {
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	if message.Seq != s.received+1 || s.lost {
		return nil, false
	}
	s.received++
	for len(s.unacked) > 0 && s.unacked[0].Seq <= message.Ack {
		s.unacked[0], s.unacked = wire.Message{}, s.unacked[1:]
	}
	if message.Addresses != nil {
		s.learnLocked(message.Addresses)
		s.hurryLocked()
	}
	if s.unanswered++; s.unanswered >= ackEvery {
		s.sendLocked(wire.Message{})
	}
	return s.handlers[message.Comm], true
}

// retireLocked lets the writers finish and hang up.
func (s *session) retireLocked() {
	const lingerTime = 10 * time.Second
	if s.retired {
		return
	}
	s.retired = true
	delete(s.node.sessions, s.key)
	if s.key.dials {
		delete(s.node.dialed, s.hello.Secret)
	}
	if s.established { // a first dial goes on, or the peer's listener would wait for ever
		for _, a := range s.attempts {
			a.cancel()
		}
	}
	for _, l := range s.links {
		_ = l.conn.SetDeadline(time.Now().Add(lingerTime)) // fails only on a closed connection
		l.wakeWriter()
	}
}

// loseLocked ends the session, and tells its handlers why.
func (s *session) loseLocked(cause error) {
	if s.lost {
		return
	}
	s.lost = true
	hasEnded := s.left || s.hasDiedLocked()
	s.retireLocked()
	s.node.config.Guard.Go(func() {
		s.handling.Lock()
		defer s.handling.Unlock()
		s.node.mu.Lock()
		handlers := slices.Collect(maps.Values(s.handlers))
		clear(s.handlers)
		s.node.mu.Unlock()
		for _, handler := range handlers {
			handler.HandleLoss(cause)
		}
		if notes := s.node.config.Notes; notes != nil {
			notes.HandleEnd(Neighbour{s.key}, endOf(len(handlers), hasEnded))
		}
		if s.firstListener != AnyListener {
			// A peer that dies before it opens its first comm leaves one waiting.
			s.node.host.Refuse(s.firstListener, fmt.Errorf("%s <- %v: %w", s.node.config.Identity.Host, s.peer, cause))
		}
	})
}

type conversation struct {
	session *session
	comm    uint64
}

func (c conversation) Peer() wire.Peer { return c.session.peer }

func (c conversation) Send(message wire.Message) {
	c.session.node.mu.Lock()
	defer c.session.node.mu.Unlock()
	message.Comm = c.comm
	c.session.sendLocked(message)
}

func (c conversation) End() {
	s := c.session
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	delete(s.handlers, c.comm)
	if s.key.dials && len(s.handlers) == 0 {
		s.retireLocked()
	}
}
