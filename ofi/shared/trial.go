package shared

import (
	"errors"

	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/platform"
	"weft/ofi/libfabric"
	"weft/ofi/provider"
)

var errEmulatedWrites = errors.New("the NIC has no remote writes")

// trials finds out what only an endpoint can say. The first NIC that works speaks for the host's others.
type trials struct {
	gpus *gpus
	// alone says that the host has one NIC.
	alone    bool
	accepted map[libfabric.Option]bool // nil until a NIC has worked
	// nicWrites says that large messages go by the NIC's own remote writes.
	nicWrites bool
	instance  platform.Platform
}

// run opens the rail's first lane, and completes its description. Nobody else has the rail yet, so its mutex is not needed.
func (t *trials) run(r *rail) (result gdr.Result, err error) {
	l, err := r.addLaneLocked()
	if err != nil {
		return result, err
	}
	r.relyOn(t.accepted)
	bindsGPUMemory := r.traits.BoundRegions && r.gpuKind != libfabric.HostMemory
	if t.accepted == nil || bindsGPUMemory {
		if err := l.reopenLocked(); err != nil {
			return result, err
		}
	}
	if t.accepted == nil {
		emulated := !r.tagged && r.provider.MayEmulateWrites && l.ep.EFAEmulatesWrites()
		if emulated && t.mayChooseTransfer() {
			return result, errEmulatedWrites
		}
		t.accepted, t.nicWrites = l.ep.Accepted, !r.tagged && !emulated
		r.relyOn(t.accepted)
	}
	t.correct(r)
	if r.provider.GPU {
		result = t.gpus.assess(r)
	}
	if t.alone || r.provider.KeepsContexts || r.provider.Reach != provider.NICs {
		return result, nil // closing the endpoint would save nothing
	}
	l.broken = libfabric.ErrClosed
	return result, l.closeEndpointLocked(errClosed)
}

func (t *trials) mayChooseTransfer() bool {
	return t.gpus.config.Settings.OFITransfer == config.TransferAuto
}
