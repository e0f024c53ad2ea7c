package control

import (
	"bufio"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/wire"
)

// link is one TCP connection of a session.
type link struct {
	session *session
	conn    *net.TCPConn
	ends
	wake chan struct{}

	// Guarded by the node's mutex.
	written uint64
	ended   bool
	age     time.Duration
	astray  bool // it came in by another NIC than its address's
	pulse
}

func endsOf(conn *net.TCPConn) ends {
	return ends{addressOf(conn.LocalAddr()).Addr(), addressOf(conn.RemoteAddr()).Addr()}
}

func (l *link) read() {
	reader := bufio.NewReader(l.conn)
	for {
		message, err := wire.ReadFrame[wire.Message](reader, wire.MaxFrame)
		if err != nil {
			l.end(err)
			return
		}
		l.session.handle(message)
	}
}

func (l *link) end(cause error) {
	// A reset is told once. If the writer got it, the reader sees a plain end,
	// and only the socket's state shows the difference.
	if info := tcpInfo(l.conn); errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		if cause = io.EOF; info != nil && info.State == unix.BPF_TCP_CLOSE {
			cause = unix.ECONNRESET
		}
	}
	s := l.session
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	if !l.ended {
		l.dropLocked()
		s.linkEndedLocked(cause)
	}
}

// dropLocked closes the connection, with a reset unless the session is over.
func (l *link) dropLocked() {
	s := l.session
	l.ended = true
	s.links = slices.DeleteFunc(s.links, func(other *link) bool { return other == l })
	if !s.retired {
		_ = l.conn.SetLinger(0) // fails only on a closed connection
	}
	s.node.config.Guard.Go(func() { _ = l.conn.Close() }) // it waits for the reader
	l.wakeWriter()
}

func (l *link) write() {
	for last := false; !last; {
		<-l.wake
		var messages []wire.Message
		messages, last = l.unwritten()
		var frames []byte
		for i := range messages {
			frames = wire.AppendFrame(frames, &messages[i])
		}
		if _, err := l.conn.Write(frames); err != nil {
			return // the reader meets the same end, after what has arrived
		}
	}
	l.session.node.mu.Lock()
	defer l.session.node.mu.Unlock()
	if !l.ended {
		// Closing both ways with input unread would discard what is still unsent.
		_ = l.conn.CloseWrite()
	}
}

func (l *link) unwritten() (messages []wire.Message, last bool) {
	s := l.session
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	if l.ended {
		return nil, true
	}
	count := min(uint64(len(s.unacked)), s.sent-l.written)
	l.written = s.sent
	return slices.Clone(s.unacked[uint64(len(s.unacked))-count:]), s.retired
}

func (l *link) wakeWriter() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// answeredLocked reports whether the peer's kernel has taken all that was sent.
func (l *link) answeredLocked() bool {
	info := tcpInfo(l.conn)
	return info != nil && l.written == l.session.sent && info.State == unix.BPF_TCP_ESTABLISHED && info.Unacked == 0 && info.Notsent_bytes == 0
}
