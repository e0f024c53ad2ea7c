package failover

// This file and stream.go run in a rank's process.

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/puppet"
)

type verb uint8

const (
	doReport verb = iota
	doInit
	doListen
	doConnect
	doResetData
	doResetAll
)

type order struct {
	Verb            verb
	Library         string
	Device, Largest int
	Handle          nccl.Handle
	PollEvery       time.Duration
}

type reply struct {
	Sending, Receiving Progress
	Handle             nccl.Handle
	Log                []nccl.LogLine
}

type server struct {
	net                *nccl.Net
	sending, receiving *stream
}

// ServeRank turns this process into a rank if a Job started it, and then does not return.
func ServeRank() {
	input, replies, isPuppet := puppet.Strings()
	if !isPuppet {
		return
	}
	orders := make(chan order)
	go func() {
		defer close(orders)
		for {
			var o order
			if input.Decode(&o) != nil {
				return
			}
			orders <- o
		}
	}()
	if err := new(server).serve(orders, replies); err != nil {
		fmt.Fprintln(os.Stderr, err, nccl.TakeLog())
		os.Exit(1)
	}
	nccl.Exit(0)
}

func (s *server) serve(orders <-chan order, replies *gob.Encoder) (err error) {
	var ticks <-chan time.Time
	for err == nil {
		select {
		case o, more := <-orders:
			if !more {
				return nil
			}
			if o.Verb == doInit {
				ticks = time.Tick(o.PollEvery)
			}
			var r reply
			if err = s.obey(o, &r); err == nil {
				r.Sending, r.Receiving, r.Log = s.sending.report(), s.receiving.report(), nccl.TakeLog()
				err = replies.Encode(&r)
			}
		case <-ticks:
			for _, end := range []*stream{s.receiving, s.sending} {
				if end != nil && err == nil {
					err = end.step(s.net)
				}
			}
		}
	}
	return err
}

func (s *server) obey(o order, r *reply) (err error) {
	switch o.Verb {
	case doInit:
		var library *nccl.Library
		if library, err = nccl.Open(o.Library, nccl.NewestFirst); err == nil {
			s.net, err = library.Init(nccl.Config{})
		}
	case doListen:
		s.receiving = newStream(o.Device, o.Largest)
		s.receiving.listener, err = s.net.Listen(o.Device, s.receiving.handle)
		r.Handle = *s.receiving.handle
	case doConnect:
		s.sending = newStream(o.Device, o.Largest)
		*s.sending.handle = o.Handle
	case doResetData, doResetAll:
		err = resetConnections(o.Verb == doResetAll)
	}
	return err
}

// resetConnections ends this process's TCP connections with a reset at both
// ends, as a firewall does that has lost its state.
func resetConnections(controlToo bool) error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		// The number may pass to another socket meanwhile. A copy cannot.
		fd, gone := unix.FcntlInt(uintptr(number), unix.F_DUPFD_CLOEXEC, 0)
		if gone != nil {
			continue
		}
		info, notTCP := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		// Only the control channel asks for keep-alives.
		control, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
		if notTCP == nil && info.State == unix.BPF_TCP_ESTABLISHED && (control == 0 || controlToo) {
			nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
			if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere)); errno != 0 {
				err = errors.Join(err, errno)
			}
		}
		err = errors.Join(err, unix.Close(fd))
	}
	return err
}
