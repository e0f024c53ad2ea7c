package endpoint

// Whether a standby can serve a comm depends on the comm's memory, which NCCL
// registers at any time after it has connected. So the question is asked before
// a path opens there, and again at each registration. A standby that cannot serve
// is ruled out, and the comm waits for its own link as if it had none.

import (
	"errors"
	"fmt"

	"weft/endpoint/internal/mr"
	"weft/endpoint/transport"
)

// pinnedAhead bounds the standbys on which memory that comes by a descriptor is registered,
// where no copy of the descriptor is kept.
const pinnedAhead = 3

var errGPUOverTCP = errors.New("GPU memory cannot go over TCP or a NIC without GPUDirect; to allow it, set NCCL_WEFT_GDR=off on every rank")

// whyUnfitLocked returns nil for a rail that may serve.
func (c *comm) whyUnfitLocked(r *rail) error {
	if !c.device.isStandby(r) {
		return nil
	}
	if !r.takesGPU() && c.buffers.HoldsGPUMemory() {
		return errGPUOverTCP
	}
	if cure := r.Info.FarCure(c.protocols.NoLL128); cure != "" && c.device.isFar(r) && c.buffers.ReceivesGPUMemory() {
		return fmt.Errorf("too far from the GPU to write its memory safely; to allow it, %s on every rank", cure)
	}
	return c.buffers.Refusal(r.Rail)
}

// enterRail precedes a primary path on r. The caller holds no lock, as pinning
// memory is slow.
func (c *comm) enterRail(r *rail) (err error) {
	if !c.device.isStandby(r) {
		return nil
	}
	var buffers []*mr.Buffer
	c.locked(func() {
		if err = c.whyUnfitLocked(r); err == nil {
			buffers = c.buffers.UseStandby(r.Rail)
		}
	})
	for _, b := range buffers {
		if err := c.pinOnStandby(b, r); err != nil {
			return err
		}
	}
	return err
}

func (c *comm) pinOnStandby(b *mr.Buffer, r *rail) error {
	err := b.Pin(r.Rail, nil)
	if err != nil {
		c.locked(func() { c.buffers.Refuse(r.Rail, fmt.Errorf("registration failed: %w", errors.Unwrap(err))) })
	}
	return err
}

// offerToStandbys follows the registration of b. The comm leaves a standby that
// cannot take b, before any transfer can use b.
func (c *comm) offerToStandbys(b *mr.Buffer, descriptor *transport.DMABuf) {
	if descriptor != nil && b.HasDescriptor() {
		descriptor = nil
	}
	pinned := 0
	for _, r := range c.device.standbys {
		var fit, inUse bool
		c.locked(func() { fit, inUse = c.whyUnfitLocked(r) == nil, c.buffers.UsesStandby(r.Rail) })
		if fit && descriptor != nil && (inUse || pinned < pinnedAhead && !r.link.Down()) {
			pinned++
			// The caller closes its descriptor on return. After a failure the address is tried.
			_ = b.Pin(r.Rail, descriptor)
		}
		if inUse && (!fit || c.pinOnStandby(b, r) != nil) {
			c.locked(func() {
				if cause := c.whyUnfitLocked(r); cause != nil {
					c.leaveRailLocked(r, cause)
				}
			})
		}
	}
}
