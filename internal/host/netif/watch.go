package netif

import (
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/log"
)

// resubscribeInterval is the least time between two attempts to recover.
const resubscribeInterval = time.Second

// Watch reports when one of the named interfaces loses or regains its link, for the
// life of the process. It may repeat itself. While the state of a link cannot be
// read, the link is reported as up, so that it stays in use.
func Watch(names []string, guard fault.Guard, logger log.Logger, changed func(name string, up bool)) error {
	socket, err := subscribe()
	if err != nil {
		return err
	}
	w := &watcher{names: names, log: logger, changed: changed}
	guard.Go(func() {
		for {
			w.readUntilError(socket)
			// The commonest error is an overflow, and the events still queued are then out of date.
			_ = socket.Close()
			socket = w.resubscribe()
		}
	})
	return nil
}

type watcher struct {
	names   []string
	log     log.Logger
	changed func(name string, up bool)

	lastAttempt time.Time
	warned      bool
}

func subscribe() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		return nil, errors.Join(fmt.Errorf("subscribe to link events: %w", err), socket.Close())
	}
	return socket, nil
}

func (w *watcher) readUntilError(socket *os.File) {
	buffer := make([]byte, 64<<10)
	for {
		length, err := socket.Read(buffer)
		if err != nil {
			return
		}
		for name, up := range linkStates(buffer[:length]) {
			if slices.Contains(w.names, name) {
				w.changed(name, up)
			}
		}
	}
}

// resubscribe tries until it has a new socket. Each attempt reports every link, as
// an event that was lost may have said that one is back.
func (w *watcher) resubscribe() *os.File {
	for {
		time.Sleep(time.Until(w.lastAttempt.Add(resubscribeInterval)))
		w.lastAttempt = time.Now()
		socket, states, err := subscribeAndList()
		if err != nil && !w.warned {
			w.warned = true
			w.log.Warnf("link events cannot be read. Until they can, a lost link will be noticed only by its silence: %v", err)
		}
		for _, name := range w.names {
			up, known := states[name]
			w.changed(name, up || !known)
		}
		if err == nil {
			return socket
		}
	}
}

// subscribeAndList subscribes first, so that no change falls between the two.
func subscribeAndList() (socket *os.File, states map[string]bool, err error) {
	if socket, err = subscribe(); err != nil {
		return nil, nil, err
	}
	dump, err := syscall.NetlinkRIB(unix.RTM_GETLINK, unix.AF_UNSPEC)
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("list network interfaces: %w", err), socket.Close())
	}
	return socket, maps.Collect(linkStates(dump)), nil
}

// linkStates yields each interface that netlink messages name, and whether it is up.
func linkStates(raw []byte) iter.Seq2[string, bool] {
	const flagsAt = 8 // in struct ifinfomsg
	return func(yield func(string, bool) bool) {
		messages, _ := syscall.ParseNetlinkMessage(raw) // the kernel's are well formed
		for _, m := range messages {
			if m.Header.Type != unix.RTM_NEWLINK && m.Header.Type != unix.RTM_DELLINK || len(m.Data) < unix.SizeofIfInfomsg {
				continue
			}
			up := m.Header.Type == unix.RTM_NEWLINK && binary.NativeEndian.Uint32(m.Data[flagsAt:])&unix.IFF_RUNNING != 0
			attributes, _ := syscall.ParseNetlinkRouteAttr(&m)
			for _, a := range attributes {
				if a.Attr.Type == unix.IFLA_IFNAME && m.Data[0] == unix.AF_UNSPEC && !yield(unix.ByteSliceToString(a.Value), up) {
					return
				}
			}
		}
	}
}
