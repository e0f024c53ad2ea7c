package netif

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/log"
)

// retryInterval spaces the attempts to read the links after a failure.
const retryInterval = time.Second

// watched is the trackers that notify. Its lock is held while they do.
var watched struct {
	sync.Mutex
	trackers []*Tracker
}

// Watch keeps all trackers and the kept facts up to date, for the life of the process. While the
// links cannot be read they are reported as up, so that they stay in use.
func Watch(guard fault.Guard, logger log.Logger) error {
	events, err := Subscribe()
	if err != nil {
		trustLinks()
		return err
	}
	guard.Go(func() {
		for failures, warned := 0, false; ; {
			err := updateTrackers()
			if err == nil {
				if failures, err = 0, awaitEvents(events); err == nil {
					continue
				}
			}
			// A process may be out of descriptors for a moment.
			trustLinks()
			if failures++; failures > 1 && !warned {
				warned = true
				logger.Warnf("link events cannot be read. Until they can, a lost link will be noticed only by its silence: %v", err)
			}
			time.Sleep(retryInterval)
		}
	})
	return nil
}

// Subscribe returns a socket that becomes readable when a link or an address changes.
func Subscribe() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return nil, errors.Join(fmt.Errorf("subscribe to link events: %w", err), socket.Close())
	}
	return socket, nil
}

// awaitEvents waits for an event, and discards all that there are. The links are then read
// afresh, so it does no harm that events are lost when the socket overflows.
func awaitEvents(events *os.File) error {
	raw, err := events.SyscallConn()
	if err != nil {
		return err
	}
	var failure error
	err = raw.Read(func(fd uintptr) (done bool) {
		for {
			var start [unix.SizeofNlMsghdr]byte
			switch _, err := unix.Read(int(fd), start[:]); {
			case errors.Is(err, unix.EAGAIN):
				return done
			case err != nil && !errors.Is(err, unix.ENOBUFS):
				failure = err
				return true
			}
			done = true
		}
	})
	return errors.Join(err, failure)
}

func updateTrackers() error {
	v, err := freshView()
	if err != nil {
		return err
	}
	watched.Lock()
	defer watched.Unlock()
	for _, t := range watched.trackers {
		nic, up := t.look(v)
		if t.up && !up {
			for _, other := range watched.trackers {
				v.reclaim(other.Now(), nic)
			}
		}
		t.setLocked(nic, up)
	}
	return nil
}

func trustLinks() {
	watched.Lock()
	defer watched.Unlock()
	for _, t := range watched.trackers {
		t.reportLocked(t.Now().Addr.IsValid())
	}
}
