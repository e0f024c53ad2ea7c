package ib

// Each end makes its queue pair and offers it. Prepare connects the pair to the
// other's, outside the lane's lock, because on RoCE that waits for address
// resolution. Connect then only has to report Up.

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/fault"
)

// handshake decides who destroys the pair when Close overtakes Prepare.
type handshake struct {
	mu        sync.Mutex
	preparing bool
	closed    chan struct{} // closed under mu
}

var errClosed = errors.New("the path is closed")

func (p *path) Offer() []byte { return p.local.encode() }

func (p *path) Prepare(raw []byte) (err error) {
	if p.remote, err = decodeOffer(raw); err != nil {
		return err
	}
	if err := p.checkAddresses(); err != nil {
		return err
	}
	if !p.beginPreparing() {
		return errClosed
	}
	defer p.endPreparing()
	p.warnOfMTU()
	adopted := p.adoptECE()
	if err := p.resolve(); err != nil {
		return p.explainUnresolved(err)
	}
	p.local.ECE = p.agreedECE(adopted)
	settings := &p.lane.rail.settings
	return p.raw.ToRTS(p.local.PSN, settings.Timeout, settings.RetryCount)
}

func (p *path) checkAddresses() error {
	local, remote, spec := p.local, p.remote, p.spec
	switch {
	case local.RoCEVersion != remote.RoCEVersion:
		return fault.Usage.Errorf("%s uses RoCE v%d and %s uses RoCE v%d. Unset NCCL_IB_GID_INDEX, and give both the same NCCL_IB_ROCE_VERSION_NUM",
			spec.Host, local.RoCEVersion, spec.PeerHost, remote.RoCEVersion)
	case local.RoCEVersion == 2 && local.address().Is4() != remote.address().Is4():
		return fault.Usage.Errorf("%s has the RoCE address %v and %s has %v, of the other IP version. "+
			"Unset NCCL_IB_GID_INDEX, and give both an address of the same NCCL_IB_ADDR_FAMILY", spec.Host, local, spec.PeerHost, remote)
	}
	return nil
}

func (p *path) warnOfMTU() {
	local, remote, r := p.local.MTU, p.remote.MTU, p.lane.rail
	if local != remote && !r.loggedMTU.Swap(true) {
		r.log.Warnf("the RDMA MTU is %d on %s (%s) and %d on %s (%v). Such connections use %d, which is slower; "+
			"give the interfaces of both hosts the same MTU",
			local.Bytes(), p.spec.Host, r.label, remote.Bytes(), p.spec.PeerHost, p.remote, min(local, remote).Bytes())
	}
}

// resolve brings the pair to RTR. On a busy network, address resolution may time
// out, and is tried again.
func (p *path) resolve() error {
	r := p.lane.rail
	to := r.destination(p.local, p.remote, p.sourceIndex, p.spec.Dials)
	deadline := time.Now().Add(r.connectTimeout)
	for attempt := 1; ; attempt++ {
		err := p.raw.ToRTR(to)
		pause := time.Duration(attempt) * r.settings.ModifyRetrySleep
		if !errors.Is(err, unix.ETIMEDOUT) || attempt > r.settings.ModifyRetries() || time.Until(deadline) < pause {
			return err
		}
		select {
		case <-r.halted:
			return err
		case <-p.handshake.closed:
			return errClosed
		case <-time.After(pause):
		}
	}
}

func (p *path) beginPreparing() bool {
	p.handshake.mu.Lock()
	defer p.handshake.mu.Unlock()
	if p.handshake.preparing = !isClosed(p.handshake.closed) && !p.lane.rail.isHalted(); p.handshake.preparing {
		p.lane.preparing.Add(1)
	}
	return p.handshake.preparing
}

func (p *path) endPreparing() {
	defer p.lane.preparing.Done()
	p.handshake.mu.Lock()
	defer p.handshake.mu.Unlock()
	if p.handshake.preparing = false; isClosed(p.handshake.closed) {
		if err := p.destroy(); err != nil {
			p.lane.rail.log.Warnf("close an unfinished connection on %s: %v", p.lane.rail.label, err)
		}
	}
}

func (p *path) Connect([]byte) error {
	if p.connected = true; p.spec.Dials {
		p.lane.emit(transport.Event{Kind: transport.Up, Path: p.id})
		p.lane.Wake()
	}
	return nil
}

func (p *path) Route() string {
	if p.remote.MTU == 0 {
		return fmt.Sprintf("from %s (%v)", p.lane.rail.label, p.local)
	}
	return fmt.Sprintf("from %s (%v) to %v", p.lane.rail.label, p.local, p.remote)
}

func (p *path) Close() error {
	defer p.lane.releaseSlots(p.spec.Dials)
	p.handshake.mu.Lock()
	defer p.handshake.mu.Unlock()
	close(p.handshake.closed)
	if !p.handshake.preparing {
		return p.pair.Close()
	}
	// This is a fence all the same: no end sends before both have connected.
	p.lane.locked(func() { p.forget(false) })
	return nil
}
