package sys

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// Sleeper waits for a descriptor or for a wake-up call. One thread sleeps; any
// may wake it.
type Sleeper struct {
	alarm   int
	watched [2]unix.PollFd
}

// NewSleeper returns a sleeper on the descriptor, which stays the caller's.
func NewSleeper(descriptor int32) (*Sleeper, error) {
	alarm, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("eventfd: %w", err)
	}
	return &Sleeper{alarm, [2]unix.PollFd{{Fd: descriptor, Events: unix.POLLIN}, {Fd: int32(alarm), Events: unix.POLLIN}}}, nil
}

// Watch replaces the descriptor. Only the thread that sleeps may call it.
func (s *Sleeper) Watch(descriptor int32) { s.watched[0].Fd = descriptor }

// Readable reports whether the descriptor is readable now.
func (s *Sleeper) Readable() bool {
	ready, _ := unix.Poll(s.watched[:1], 0) // Sleep reports what is wrong
	return ready > 0
}

// Sleep returns when the descriptor is readable, after Wake, on a signal, or
// after the timeout unless that is negative.
func (s *Sleeper) Sleep(timeout time.Duration) error {
	milliseconds := -1
	if timeout >= 0 {
		milliseconds = int(max(timeout.Milliseconds(), 1))
	}
	if _, err := unix.Poll(s.watched[:], milliseconds); err != nil && !errors.Is(err, unix.EINTR) {
		return fmt.Errorf("poll: %w", err)
	}
	if s.watched[1].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(s.alarm, count[:]) // fails only if it is clear already
	}
	return nil
}

// Wake ends the current Sleep, or the next one.
func (s *Sleeper) Wake() {
	count := [8]byte{0: 1}
	_, _ = unix.Write(s.alarm, count[:]) // fails only if it is ringing already
}

// Close frees the sleeper.
func (s *Sleeper) Close() error { return unix.Close(s.alarm) }
