package bench

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
)

// socket is the baseline: one non-blocking TCP connection with TCP_NODELAY, no framing, and a thread that spins on it.
// Rank 1 listens. Its handle is the port, then random bytes by which rank 0 tells itself from a stranger.
type socket struct {
	rank  int
	route route

	listener   *net.TCPListener
	handle     []byte
	descriptor int
	sends      queue[transfer]
	receives   queue[transfer]
}

type transfer struct {
	data  []byte
	moved int
}

func (s *socket) listen() (reply, error) {
	s.descriptor = -1
	s.handle = make([]byte, nccl.HandleSize)
	if s.rank == 1 {
		var err error
		if s.listener, err = net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(s.route.Local, 0))); err != nil {
			return reply{}, err
		}
		_, _ = rand.Read(s.handle) // never fails
		binary.BigEndian.PutUint16(s.handle, s.listener.Addr().(*net.TCPAddr).AddrPort().Port())
	}
	return reply{Name: "socket", Handle: s.handle}, nil
}

func (s *socket) connect(peerHandle []byte) error {
	var conn *net.TCPConn
	var err error
	if s.rank == 0 {
		conn, err = s.dial(peerHandle)
	} else {
		conn, err = s.accept()
	}
	if err != nil {
		return err
	}
	// Keep only a duplicate, which shares the non-blocking mode and TCP_NODELAY that Go set. Go's poller would be
	// woken by every message on the original, and slow the baseline down.
	defer conn.Close()
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	var duplicated error
	err = raw.Control(func(fd uintptr) { s.descriptor, duplicated = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	return errors.Join(err, duplicated)
}

func (s *socket) dial(handle []byte) (*net.TCPConn, error) {
	address := netip.AddrPortFrom(s.route.Peer, binary.BigEndian.Uint16(handle))
	conn, err := net.DialTimeout("tcp", address.String(), dialLimit)
	if err != nil {
		return nil, fmt.Errorf("%w; a firewall must let the benchmark use more ports than that of --listen", err)
	}
	_, err = conn.Write(handle)
	return conn.(*net.TCPConn), err
}

func (s *socket) accept() (*net.TCPConn, error) {
	defer s.listener.Close()
	for {
		conn, err := s.listener.AcceptTCP()
		if err != nil {
			return nil, err
		}
		proof := make([]byte, len(s.handle))
		_ = conn.SetReadDeadline(time.Now().Add(greetingLimit))
		if _, err := io.ReadFull(conn, proof); err == nil && bytes.Equal(proof, s.handle) {
			return conn, nil
		}
		_ = conn.Close()
	}
}

func (s *socket) register([]byte) error { return nil }

func (s *socket) send(data []byte) (bool, error) {
	next := s.sends.empty()
	s.sends.push(transfer{data: data})
	if next {
		return true, s.write(s.sends.oldest())
	}
	return true, nil
}

func (s *socket) sent() (bool, error) {
	t := s.sends.oldest()
	if err := s.write(t); err != nil || t.moved < len(t.data) {
		return false, err
	}
	s.sends.pop()
	return true, nil
}

func (s *socket) write(t *transfer) error {
	if t.moved == len(t.data) {
		return nil
	}
	n, err := unix.Write(s.descriptor, t.data[t.moved:])
	return t.advance("send", n, err)
}

func (s *socket) receive(data []byte) (bool, error) {
	s.receives.push(transfer{data: data})
	return true, nil
}

func (s *socket) received() (bool, int, error) {
	t := s.receives.oldest()
	n, _, err := unix.Recvfrom(s.descriptor, t.data[t.moved:], 0)
	if err := t.advance("recv", n, err); err != nil || t.moved < len(t.data) {
		return false, 0, err
	}
	s.receives.pop()
	return true, t.moved, nil
}

func (t *transfer) advance(call string, n int, err error) error {
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		return nil
	case err != nil:
		return fmt.Errorf("%s: %w", call, err)
	case n == 0:
		return fmt.Errorf("%s: the other rank closed the connection", call)
	}
	t.moved += n
	return nil
}

func (s *socket) close() error { return unix.Close(s.descriptor) }
