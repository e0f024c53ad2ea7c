package sys

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

// Pause sleeps without a timer: Go's first needs descriptors, and ends the process if there are none.
func Pause(span time.Duration) {
	left := unix.NsecToTimespec(max(span, 0).Nanoseconds())
	for errors.Is(unix.Nanosleep(&left, &left), unix.EINTR) {
		continue
	}
}
