package control

import (
	"bufio"
	"errors"
	"io"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"weft/internal/wire"
)

// link is one TCP connection of a session.
type link struct {
	session *session
	conn    *net.TCPConn
	target  *target // nil on the side that was dialed
	number  int     // in the order of attaching
	wake    chan struct{}

	// Guarded by the node's mutex.
	written uint64
	ended   bool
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
	if info := l.tcpInfo(); errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrUnexpectedEOF) {
		if cause = io.EOF; info != nil && info.State == unix.BPF_TCP_CLOSE {
			cause = unix.ECONNRESET
		}
	}
	s := l.session
	s.node.mu.Lock()
	defer s.node.mu.Unlock()
	if !l.ended {
		l.dropLocked()
		s.linkEndedLocked(l, cause)
	}
}

// dropLocked closes the connection. Only the end of a session does so in good order,
// which is how the peer tells that from a broken connection.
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

// silent reports whether the peer's kernel has stopped answering. A peer that
// is only stopped fills its window, but answers every probe of it.
func (l *link) silent() bool {
	info := l.tcpInfo()
	return info == nil || info.Retransmits >= 2 || info.Probes >= 2
}

// answeredLocked reports whether the peer's kernel has taken all that was sent.
func (l *link) answeredLocked() bool {
	info := l.tcpInfo()
	return info != nil && l.written == l.session.sent && info.State == unix.BPF_TCP_ESTABLISHED && info.Unacked == 0 && info.Notsent_bytes == 0
}

// replacedBy reports whether the peer dialed other in this connection's place.
func (l *link) replacedBy(other *link) bool {
	return other.number > l.number && addressOf(other.conn.LocalAddr()) == addressOf(l.conn.LocalAddr())
}

func (l *link) tcpInfo() (info *unix.TCPInfo) {
	if socket, err := l.conn.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { // a closed connection has none
			if got, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				info = got
			}
		})
	}
	return info
}
