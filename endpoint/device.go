package endpoint

import (
	"slices"
	"strings"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/internal/mr"
	"weft/endpoint/internal/poll"
	"weft/endpoint/transport"
	"weft/internal/wire"
)

// callerLimit is the most that NCCL's thread sends sooner by itself than through a worker.
const callerLimit = 4 << 10

// DeviceSpec says what a device is made of.
type DeviceSpec struct {
	Rails []transport.Rail
	// Standbys may carry the device's traffic, best first. They need be in no device, and
	// may be of another transport. None has a shorter MaxMessage than the device.
	Standbys []transport.Rail
	// Far lists those of both that are too far from the device's GPUs for LL128.
	Far []transport.Rail
	// Grouped says that NCCL is promised grouped receives.
	Grouped bool
}

// Device is what NCCL sees: one rail, or several that serve a GPU together.
type Device struct {
	engine               *Engine
	rails, standbys, far []*rail
	all                  []*rail // rails, then standbys
	grouped              bool
	registrations        *mr.Cache

	senders, receivers atomic.Uint32 // comms so far
}

func newDevice(e *Engine, spec DeviceSpec) *Device {
	d := &Device{engine: e, rails: e.railsOf(spec.Rails), standbys: e.railsOf(spec.Standbys), far: e.railsOf(spec.Far), grouped: spec.Grouped}
	d.all = slices.Concat(d.rails, d.standbys)
	memory := func(r *rail) *mr.Rail { return r.Rail }
	d.registrations = mr.NewCache(each(d.rails, memory), each(d.far, memory), len(e.rails), e.config.Failover && d.info().Firmware)
	return d
}

func each[T any](rails []*rail, pick func(*rail) T) []T {
	picked := make([]T, len(rails))
	for i, r := range rails {
		picked[i] = pick(r)
	}
	return picked
}

func namesOf(rails []*rail) []string {
	return each(rails, func(r *rail) string { return r.Info.Name })
}

// Name joins the names of the device's rails.
func (d *Device) Name() string { return strings.Join(namesOf(d.rails), "+") }

// Rails describes the device's rails.
func (d *Device) Rails() []transport.RailInfo {
	return each(d.rails, func(r *rail) transport.RailInfo { return r.Info })
}

// GPU reports whether the device takes GPU memory.
func (d *Device) GPU() bool { return transport.TakesGPU(d.Rails()) }

// MaxGroup returns the most buffers in a receive, as NCCL is to be told.
func (d *Device) MaxGroup() int {
	if d.grouped {
		return MaxGroup
	}
	return 1
}

// Workers returns how many workers each of the device's rails may run.
func (d *Device) Workers() int { return d.engine.workersOn(d.rails[0]) }

// info is the first rail's, which the others are like.
func (d *Device) info() *transport.RailInfo { return &d.rails[0].Info }

// bytesIn returns how much the device can send in a span. Virtual NICs understate
// their speed, or give none.
func (d *Device) bytesIn(span time.Duration) int {
	const leastMbps = 10_000
	return int(span.Microseconds()) * len(d.rails) * max(d.info().SpeedMbps, leastMbps) / 8
}

// streamsWith reports whether every route to the peer's device places its pieces. Otherwise
// large sends wait for grants, also while a route that could stream stands in.
func (d *Device) streamsWith(theirs *wire.Terms) bool {
	return d.info().Streams && theirs.Rails[0].Transport == d.info().Transport
}

func (d *Device) isStandby(r *rail) bool { return !slices.Contains(d.rails, r) }

func (d *Device) isFar(r *rail) bool { return slices.Contains(d.far, r) }

// nextPrimaryLane spreads comms over the workers, so that the system calls for
// NCCL's channels run side by side. The first half sends and the second receives.
func (d *Device) nextPrimaryLane(sends bool) int {
	workers := d.Workers()
	if workers == 0 || d.GPU() || d.info().Streams {
		return poll.CallerLane
	}
	half := uint32(max(workers/2, 1))
	if sends {
		return 1 + int((d.senders.Inc()-1)%half)
	}
	return workers - int((d.receivers.Inc()-1)%half)
}

func (d *Device) terms() wire.Terms {
	config := &d.engine.config
	terms := wire.Terms{
		Workers: config.Workers, Failover: config.Failover, Grouped: d.grouped, Site: config.Site, Process: config.Process,
		Rails: each(d.all, (*rail).describe), DeviceRails: len(d.rails),
	}
	switch {
	case d.info().GrantsAll():
		terms.SmallLimit = wire.NoSmall
	case !d.GPU(): // the CPU copies a small message, so with GPU memory only an empty one is small
		terms.SmallLimit = min(wire.MaxSmall, d.info().MaxMessage-wire.HeaderSize)
	}
	if d.info().Streams && d.Workers() > 0 {
		terms.SmallLimit = min(terms.SmallLimit, callerLimit)
	}
	return terms
}
