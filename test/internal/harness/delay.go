package harness

// A cable with delay and loss, which needs no netem: a process passes frames between two tap devices.

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
)

const (
	// farEnd is a tap's name until it has moved to the other host.
	farEnd = "far-end"
	// framesInFlight is more than any TCP window holds, so the cable loses nothing unasked.
	framesInFlight = 1 << 14
)

// JoinWithDelay is Join with a long cable.
func (h *Host) JoinWithDelay(other *Host, name, address, otherAddress string, roundTrip time.Duration) {
	h.t.Helper()
	h.JoinWithLoss(other, name, address, otherAddress, roundTrip, 0)
}

// JoinWithLoss is JoinWithDelay with a cable that loses a share of the packets each way.
func (h *Host) JoinWithLoss(other *Host, name, address, otherAddress string, roundTrip time.Duration, loss float64) {
	h.t.Helper()
	h.layCable(other, name, cable{name, roundTrip / 2, loss})
	h.configure(name, address)
	other.configure(name, otherAddress)
}

// cable is the same each way.
type cable struct {
	NearEnd string
	Delay   time.Duration
	Loss    float64
}

// layCable leaves both ends down.
func (h *Host) layCable(other *Host, otherEnd string, c cable) {
	h.t.Helper()
	process := StartProcess(h.t, "the cable "+c.NearEnd, Timeout, child.Spec{Role: delayRole, Wrapper: h.Enter()})
	require.NoError(h.t, child.Send(process.Link, c))
	_, err := child.Receive[struct{}](h.t.Context(), process.Link, Timeout)
	require.NoError(h.t, err, "the cable did not start")
	h.Run("ip", "link", "set", c.NearEnd, "txqueuelen", fmt.Sprint(framesInFlight))
	h.Run("ip", "link", "set", farEnd, "netns", other.holder, "name", otherEnd, "txqueuelen", fmt.Sprint(framesInFlight))
}

var delayRole = child.Role{Name: "delay", Run: func(test child.Link) error {
	c, err := child.Receive[cable](context.Background(), test, Timeout)
	if err != nil {
		return err
	}
	var taps [2]int
	for i, name := range []string{c.NearEnd, farEnd} {
		if taps[i], err = openTap(name, c.Loss == 0); err != nil {
			return fmt.Errorf("make the tap device %s with /dev/net/tun: %w", name, err)
		}
	}
	ended := make(chan error)
	for from := range taps {
		inFlight := make(chan *frame, framesInFlight)
		go func() { ended <- readFrames(taps[from], inFlight, c) }()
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

// openTap may ask for TCP segments of up to 64 KiB in one frame. That makes a byte cheap, but a loss too large.
func openTap(name string, largeFrames bool) (int, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return 0, err
	}
	tap, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if err := unix.IoctlIfreq(tap, unix.TUNSETIFF, request); err != nil || !largeFrames {
		return tap, err
	}
	return tap, unix.IoctlSetInt(tap, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6)
}

type frame struct {
	due    time.Time
	length int
	space  [65 << 10]byte
}

var frames = sync.Pool{New: func() any { return new(frame) }}

func readFrames(tap int, inFlight chan<- *frame, c cable) (err error) {
	for {
		f := frames.Get().(*frame)
		if f.length, err = unix.Read(tap, f.space[:]); err != nil {
			return fmt.Errorf("read a frame: %w", err)
		}
		if rand.Float64() < c.Loss {
			frames.Put(f)
			continue
		}
		f.due = time.Now().Add(c.Delay)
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
