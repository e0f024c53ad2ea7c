package harness

// A cable with delay, which needs no netem: a process passes frames between two tap devices.

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
)

const (
	// farEnd is a tap's name until it has moved to the other host.
	farEnd = "far-end"
	// framesInFlight is more than any TCP window holds, so the cable loses nothing.
	framesInFlight = 1 << 14
)

// JoinWithDelay is Join with a long cable.
func (h *Host) JoinWithDelay(other *Host, name, address, otherAddress string, roundTrip time.Duration) {
	h.t.Helper()
	cable := StartProcess(h.t, "the cable "+name, Timeout, child.Spec{Role: delayRole, Args: []string{name, (roundTrip / 2).String()}, Wrapper: h.Enter()})
	_, err := child.Receive[struct{}](h.t.Context(), cable.Link, Timeout)
	require.NoError(h.t, err, "the cable did not start")
	h.Run("ip", "link", "set", farEnd, "netns", other.holder)
	other.Run("ip", "link", "set", farEnd, "name", name)
	for host, address := range map[*Host]string{h: address, other: otherAddress} {
		host.Run("ip", "link", "set", name, "txqueuelen", fmt.Sprint(framesInFlight))
		host.configure(name, address)
	}
}

// delayRole takes the near tap's name and the delay each way.
var delayRole = child.Role{Name: "delay", Run: func(test child.Link) error {
	delay, err := time.ParseDuration(os.Args[2])
	if err != nil {
		return err
	}
	var taps [2]int
	for i, name := range []string{os.Args[1], farEnd} {
		if taps[i], err = openTap(name); err != nil {
			return fmt.Errorf("make the tap device %s with /dev/net/tun: %w", name, err)
		}
	}
	ended := make(chan error)
	for from := range taps {
		inFlight := make(chan *frame, framesInFlight)
		go func() { ended <- readFrames(taps[from], inFlight, delay) }()
		go deliverFrames(inFlight, taps[1-from])
	}
	go func() {
		_, _ = child.Receive[struct{}](context.Background(), test, 0) // until the test closes the link
		ended <- nil
	}()
	if err := child.Send(test, struct{}{}); err != nil {
		return err
	}
	return <-ended
}}

// openTap asks for TCP segments of up to 64 KiB in one frame, which makes a byte cheap.
func openTap(name string) (int, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, err
	}
	tap, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(tap, unix.TUNSETIFF, request); err != nil {
		return 0, err
	}
	return tap, unix.IoctlSetInt(tap, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6)
}

type frame struct {
	due    time.Time
	length int
	space  [65 << 10]byte
}

var frames = sync.Pool{New: func() any { return new(frame) }}

func readFrames(tap int, inFlight chan<- *frame, delay time.Duration) (err error) {
	for {
		f := frames.Get().(*frame)
		if f.length, err = unix.Read(tap, f.space[:]); err != nil {
			return fmt.Errorf("read a frame: %w", err)
		}
		f.due = time.Now().Add(delay)
		inFlight <- f
	}
}

func deliverFrames(inFlight <-chan *frame, tap int) {
	for f := range inFlight {
		// time.Sleep may be a millisecond late.
		for left := time.Until(f.due); left > 0; left = time.Until(f.due) {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(left))), nil) // a signal only cuts it short
		}
		_, _ = unix.Write(tap, f.space[:f.length]) // a link that is down loses the frame
		frames.Put(f)
	}
}
