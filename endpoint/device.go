package endpoint

import (
	"slices"
	"strings"
	"sync"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/internal/wire"
)

// DeviceSpec says what a device is made of.
type DeviceSpec struct {
	Rails []transport.Rail
	// Standbys are other devices' rails, best first.
	Standbys []transport.Rail
	// Far lists those of both that are too far from the device's GPUs for LL128.
	Far []transport.Rail
}

// Device is what NCCL sees: one rail, or several that serve a GPU together.
type Device struct {
	engine *Engine
	rails  []*rail
	// standbys are other devices' rails, for when its own fail.
	standbys []*rail
	far      []*rail

	senders, receivers atomic.Uint32 // comms so far

	mu            sync.Mutex
	registrations map[memoryKey]*registration
}

// Name joins the names of the device's rails.
func (d *Device) Name() string { return strings.Join(namesOf(d.rails), "+") }

func (d *Device) isStandby(r *rail) bool { return !slices.Contains(d.rails, r) }

func (d *Device) isFar(r *rail) bool { return slices.Contains(d.far, r) }

func namesOf(rails []*rail) []string {
	names := make([]string, len(rails))
	for i, r := range rails {
		names[i] = r.info.Name
	}
	return names
}

// Rails describes the device's rails.
func (d *Device) Rails() []transport.RailInfo {
	infos := make([]transport.RailInfo, len(d.rails))
	for i, r := range d.rails {
		infos[i] = r.info
	}
	return infos
}

// GPU reports whether the device takes GPU memory.
func (d *Device) GPU() bool { return transport.TakesGPU(d.Rails()) }

// Workers returns how many workers each of the device's rails may run.
func (d *Device) Workers() int {
	if d.rails[0].info.CopiesOnCPU {
		return d.engine.config.Workers
	}
	return 0
}

// nextPrimaryLane spreads comms over the workers, so that the system calls for
// NCCL's channels run side by side. The first half sends and the second receives.
func (d *Device) nextPrimaryLane(sends bool) int {
	workers := d.Workers()
	if workers == 0 || d.GPU() {
		return callerLane
	}
	half := uint32(max(workers/2, 1))
	if sends {
		return 1 + int((d.senders.Inc()-1)%half)
	}
	return workers - int((d.receivers.Inc()-1)%half)
}

// directFrom is the size from which a small message is better written straight
// into its buffer, if that is granted. It spares two copies, but in software the
// grant and the acknowledgement cost more.
func (d *Device) directFrom() int {
	if d.rails[0].info.CopiesOnCPU {
		return wire.MaxSmall + 1
	}
	return 16 << 10
}

func (d *Device) terms() wire.Terms {
	first := d.rails[0].info
	terms := wire.Terms{
		Transport: first.Transport, Workers: d.Workers(), Failover: d.engine.config.Failover,
		Rails: append(namesOf(d.rails), namesOf(d.standbys)...), DeviceRails: len(d.rails), Process: d.engine.config.Process,
	}
	// A small message is copied by the CPU, so with GPU memory only an empty
	// one may be small.
	if !d.GPU() {
		terms.SmallLimit = min(wire.MaxSmall, first.MaxMessage-wire.HeaderSize)
	}
	return terms
}
