package cluster

// This file runs in the two processes of a stream. One loop drives the plugin or a plain socket, as NCCL's proxy would.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"time"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

const (
	window = 8
	// nap leaves the cores to the cables.
	nap = 100 * time.Microsecond
	// shifts is how many messages in a row differ at every offset.
	shifts = 251
)

type order struct {
	// Library is empty for a plain socket to Address.
	Library, Device string
	Address         netip.Addr
	Size            int
	Warm, Span      time.Duration
	// Meeting makes this end the sender.
	Meeting *meeting
}

type meeting struct {
	Handle nccl.Handle
	Port   uint16
}

type outcome struct {
	BytesPerSecond, Cores float64
	Warnings              []string
}

// mover moves the messages in a window's slots.
type mover interface {
	// post reports whether it has taken the slot.
	post(slot int, data []byte) (bool, error)
	// test is for the oldest.
	test(slot int) (done bool, err error)
}

var streamRole = child.Role{Name: "stream", Run: func(test child.Link) error {
	o, err := child.Receive[order](context.Background(), test, 0)
	if err != nil {
		return err
	}
	memory, err := nccl.Alloc(window * o.Size)
	if err != nil {
		return err
	}
	connect := connectPlugin
	if o.Library == "" {
		connect = connectSocket
	}
	m, err := connect(o, memory.Bytes(), test)
	if err == nil {
		err = (&stream{order: o, mover: m, memory: memory.Bytes()}).run(test)
	}
	if err != nil {
		return fmt.Errorf("%w %v", err, nccl.TakeLog())
	}
	_, _ = child.Receive[struct{}](context.Background(), test, 0) // an exit would fail the other end
	return nil
}}

type stream struct {
	order
	mover
	memory, pattern      []byte
	filled, posted, done int
}

func (s *stream) sends() bool { return s.Meeting != nil }

func (s *stream) slot(nth int) []byte { return s.memory[nth%window*s.Size:][:s.Size] }

func (s *stream) payload(nth int) []byte { return s.pattern[nth%shifts:][:s.Size] }

// run has the receiver time whole windows of messages, and the sender go on until it is told.
func (s *stream) run(test child.Link) error {
	s.pattern = make([]byte, s.Size+shifts)
	_, _ = rand.NewChaCha8([32]byte{}).Read(s.pattern) // it never fails
	if err := s.runFor(s.Warm); err != nil {
		return err
	}
	began, before, spent := time.Now(), s.done, cpuTime()
	var err error
	if s.sends() {
		var told atomic.Bool
		go func() {
			_, _ = child.Receive[struct{}](context.Background(), test, 0)
			told.Store(true)
		}()
		for err == nil && !told.Load() {
			err = s.step()
		}
	} else {
		err = s.runFor(s.Span)
	}
	took := time.Since(began).Seconds()
	result := outcome{BytesPerSecond: float64((s.done-before)*s.Size) / took, Cores: (cpuTime() - spent).Seconds() / took}
	for _, line := range nccl.TakeLog() {
		if line.Level == nccl.LogWarn {
			result.Warnings = append(result.Warnings, line.Text)
		}
	}
	if err != nil {
		return fmt.Errorf("%w %q", err, result.Warnings)
	}
	return child.Send(test, result)
}

func (s *stream) runFor(span time.Duration) (err error) {
	for end := time.Now().Add(span); err == nil && time.Now().Before(end); {
		err = s.step()
	}
	for goal := (s.done/window + 1) * window; err == nil && !s.sends() && s.done < goal; {
		err = s.step()
	}
	return err
}

func (s *stream) step() (err error) {
	var posted, done bool
	if s.posted < s.done+window {
		if s.sends() && s.filled == s.posted {
			copy(s.slot(s.posted), s.payload(s.posted))
			s.filled++
		}
		if posted, err = s.post(s.posted%window, s.slot(s.posted)); posted {
			s.posted++
		}
	}
	if s.done < s.posted && err == nil {
		done, err = s.test(s.done % window)
	}
	switch {
	case done && !s.sends() && !bytes.Equal(s.slot(s.done), s.payload(s.done)):
		return fmt.Errorf("message %d arrived wrong", s.done)
	case done:
		s.done++
	case !posted:
		rest()
	}
	return err
}

func rest() { _ = unix.Nanosleep(new(unix.NsecToTimespec(int64(nap))), nil) }

func cpuTime() time.Duration {
	var spent unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &spent) // it fails only for a bad argument
	return time.Duration(spent.Utime.Nano() + spent.Stime.Nano())
}

type pluginMover struct {
	end      *harness.LocalEnd
	region   nccl.Region
	messages [window]harness.LocalMessage
}

func connectPlugin(o order, memory []byte, test child.Link) (mover, error) {
	plugin, device, err := openDevice(o)
	if err != nil {
		return nil, err
	}
	var m pluginMover
	if handle := nccl.NewHandle(); o.Meeting != nil {
		m.end = harness.DialLocal(plugin, device, o.Meeting.Handle)
	} else if m.end, err = harness.ListenLocal(plugin, device, handle); err == nil {
		err = child.Send(test, meeting{Handle: *handle})
	}
	for connected := false; err == nil && !connected; rest() {
		connected, err = m.end.Connect()
	}
	if err == nil {
		m.region, err = m.end.Comm().RegMr(memory, nccl.PointerHost)
	}
	return &m, err
}

func openDevice(o order) (plugin *nccl.Net, device int, err error) {
	library, err := nccl.Open(o.Library, 0)
	if err == nil {
		plugin, err = library.Init(nccl.Config{})
	}
	if err != nil {
		return nil, 0, err
	}
	count, err := plugin.Devices()
	for device := range count {
		if properties, err := plugin.Properties(device); err != nil || properties.Name == o.Device {
			return plugin, device, err
		}
	}
	return nil, 0, errors.Join(err, fmt.Errorf("%s is no device", o.Device))
}

func (m *pluginMover) post(slot int, data []byte) (bool, error) {
	m.messages[slot] = harness.LocalMessage{Buffer: nccl.Buffer{Data: data, Region: m.region}}
	_, err := m.end.Advance(&m.messages[slot])
	return m.messages[slot].Posted(), err
}

func (m *pluginMover) test(slot int) (bool, error) { return m.end.Advance(&m.messages[slot]) }

type socketMover struct {
	fd   int
	move func(fd int, data []byte) (int, error)
	left [window][]byte
}

func connectSocket(o order, _ []byte, test child.Link) (mover, error) {
	m := &socketMover{move: unix.Write}
	var conn *net.TCPConn
	var err error
	if o.Meeting != nil {
		conn, err = net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(netip.AddrPortFrom(o.Address, o.Meeting.Port)))
	} else {
		m.move = unix.Read
		conn, err = acceptOne(o.Address, test)
	}
	if err != nil {
		return nil, err
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	// The copy never blocks either, and wakes no thread of Go's.
	controlErr := raw.Control(func(fd uintptr) { m.fd, err = unix.Dup(int(fd)) })
	return m, errors.Join(controlErr, err, conn.Close())
}

func acceptOne(address netip.Addr, test child.Link) (*net.TCPConn, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(address, 0)))
	if err == nil {
		err = child.Send(test, meeting{Port: listener.Addr().(*net.TCPAddr).AddrPort().Port()})
	}
	if err != nil {
		return nil, err
	}
	return listener.AcceptTCP()
}

func (m *socketMover) post(slot int, data []byte) (bool, error) {
	m.left[slot] = data
	return true, nil
}

func (m *socketMover) test(slot int) (bool, error) {
	for len(m.left[slot]) > 0 {
		switch moved, err := m.move(m.fd, m.left[slot]); {
		case errors.Is(err, unix.EAGAIN):
			return false, nil
		case moved <= 0:
			return false, errors.Join(errors.New("the socket has ended"), err)
		default:
			m.left[slot] = m.left[slot][moved:]
		}
	}
	return true, nil
}
