package endpoint

// Whether a standby can serve a comm depends on the comm's memory, which NCCL
// registers at any time after it has connected. So the question is asked before
// a path opens there, and again at each registration. A standby that cannot serve
// is ruled out, and the comm waits for its own link as if it had none.

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"weft/endpoint/transport"
)

// standbyUse is what a comm has learnt of its standbys since it was last on its
// own rails. The comm's mutex guards it.
type standbyUse struct {
	entered []*rail // these have all of the comm's memory registered
	refused map[*rail]error
}

func (u *standbyUse) refuse(r *rail, cause error) {
	if u.refused == nil {
		u.refused = map[*rail]error{}
	}
	u.refused[r] = cause
}

// whyUnfit returns nil for a rail that may serve. The comm is locked.
func (c *comm) whyUnfit(r *rail) error {
	if !c.device.isStandby(r) {
		return nil
	}
	if cure := r.info.FarCure(c.protocols.NoLL128); cure != "" && c.device.isFar(r) && c.receivesGPUMemory() {
		return fmt.Errorf("too far from the GPU to write its memory safely; to allow it, %s on every rank", cure)
	}
	return c.standbyUse.refused[r]
}

func (c *comm) receivesGPUMemory() bool {
	for b := range c.buffers {
		if b.memory.GPU && b.memory.Writable {
			return true
		}
	}
	return false
}

// enterRail precedes a primary path on r. The caller holds no lock, as pinning
// memory is slow.
func (c *comm) enterRail(r *rail) error {
	if !c.device.isStandby(r) {
		return nil
	}
	var buffers []*Buffer
	var err error
	c.locked(func() {
		if err = c.whyUnfit(r); err == nil && !slices.Contains(c.standbyUse.entered, r) {
			c.standbyUse.entered = append(c.standbyUse.entered, r)
		}
		buffers = slices.Collect(maps.Keys(c.buffers))
	})
	for _, b := range buffers {
		if err == nil {
			err = c.pinOnStandby(b, r)
		}
	}
	return err
}

func (c *comm) pinOnStandby(b *Buffer, r *rail) error {
	err := b.pin(r, nil)
	if err != nil {
		c.locked(func() { c.standbyUse.refuse(r, fmt.Errorf("registration failed: %w", errors.Unwrap(err))) })
	}
	return err
}

// offerToStandbys follows the registration of b. The comm leaves a standby that
// cannot take b, before any transfer can use b.
func (c *comm) offerToStandbys(b *Buffer, descriptor *transport.DMABuf) {
	for _, r := range c.device.standbys {
		var fit, entered bool
		c.locked(func() { fit, entered = c.whyUnfit(r) == nil, slices.Contains(c.standbyUse.entered, r) })
		if fit && descriptor != nil {
			// The caller closes its descriptor on return. After a failure the address is tried.
			_ = b.pin(r, descriptor)
		}
		if entered && (!fit || c.pinOnStandby(b, r) != nil) {
			c.locked(func() { c.leaveRail(r, c.whyUnfit(r)) })
		}
	}
}

// leaveRail gives up the comm's paths on r. The comm is locked.
func (c *comm) leaveRail(r *rail, cause error) {
	for _, p := range c.paths {
		if p.lane.rail == r && cause != nil && !c.sealed {
			c.pathDown(p, cause)
		}
	}
}
