package ib

// Each end makes its queue pair and offers it. Prepare aims the pair at the
// other's, outside the lane's lock, because on RoCE that waits for address
// resolution. Connect then only has to say so.

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/fault"
)

// handshake settles who destroys the pair when Close overtakes Prepare.
type handshake struct {
	sync.Mutex
	preparing, closed bool
}

var errClosed = errors.New("the path is closed")

func (p *path) Offer() []byte { return p.ours.encode() }

func (p *path) Prepare(raw []byte) (err error) {
	if p.theirs, err = decodeOffer(raw); err != nil {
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
	p.ours.ECE = p.agreedECE(adopted)
	settings := &p.lane.rail.settings
	return p.raw.Transmit(p.ours.FirstPacket, settings.Timeout, settings.RetryCount)
}

func (p *path) checkAddresses() error {
	ours, theirs, spec := p.ours, p.theirs, p.spec
	switch {
	case ours.RoCEVersion != theirs.RoCEVersion:
		return fault.Usage.Errorf("%s uses RoCE v%d and %s uses RoCE v%d. Unset NCCL_IB_GID_INDEX, and give both the same NCCL_IB_ROCE_VERSION_NUM",
			spec.Host, ours.RoCEVersion, spec.PeerHost, theirs.RoCEVersion)
	case ours.RoCEVersion == 2 && ours.address().Is4() != theirs.address().Is4():
		return fault.Usage.Errorf("%s has the RoCE address %v and %s has %v, of the other IP version. "+
			"Unset NCCL_IB_GID_INDEX, and give both an address of the same NCCL_IB_ADDR_FAMILY", spec.Host, ours, spec.PeerHost, theirs)
	}
	return nil
}

func (p *path) warnOfMTU() {
	ours, theirs, r := p.ours.MTU, p.theirs.MTU, p.lane.rail
	if ours != theirs && !r.toldOfMTU.Swap(true) {
		r.log.Warnf("the RDMA MTU is %d on %s (%s) and %d on %s (%v). Such connections use %d, which is slower; "+
			"give the interfaces of both hosts the same MTU",
			ours.Bytes(), p.spec.Host, r.label, theirs.Bytes(), p.spec.PeerHost, p.theirs, min(ours, theirs).Bytes())
	}
}

// resolve aims the pair at its peer, whose address a busy network may be slow
// to tell.
func (p *path) resolve() error {
	r := p.lane.rail
	to := r.destination(p.ours, p.theirs, p.sourceIndex, p.spec)
	deadline := time.Now().Add(r.connectTimeout)
	for attempt := 1; ; attempt++ {
		err := p.raw.Receive(to)
		pause := time.Duration(attempt) * r.settings.ModifyRetrySleep
		if !errors.Is(err, unix.ETIMEDOUT) || attempt > r.settings.ModifyRetryCount || time.Until(deadline) < pause {
			return err
		}
		select {
		case <-r.halted:
			return err
		case <-time.After(pause):
		}
		if p.isClosed() {
			return errClosed
		}
	}
}

func (p *path) beginPreparing() bool {
	p.handshake.Lock()
	defer p.handshake.Unlock()
	if p.handshake.preparing = !p.handshake.closed && !p.lane.rail.isHalted(); p.handshake.preparing {
		p.lane.preparing.Add(1)
	}
	return p.handshake.preparing
}

func (p *path) isClosed() bool {
	p.handshake.Lock()
	defer p.handshake.Unlock()
	return p.handshake.closed
}

func (p *path) endPreparing() {
	defer p.lane.preparing.Done()
	p.handshake.Lock()
	defer p.handshake.Unlock()
	if p.handshake.preparing = false; p.handshake.closed {
		if err := p.raw.Close(); err != nil {
			p.lane.rail.log.Warnf("close an unfinished connection on %s: %v", p.lane.rail.label, err)
		}
	}
}

func (p *path) Connect([]byte) error {
	if p.spec.Dials {
		p.lane.emit(transport.Event{Kind: transport.Up, Path: p.id})
		p.lane.Wake()
	}
	return nil
}

func (p *path) Route() string {
	if p.theirs.MTU == 0 {
		return fmt.Sprintf("from %s (%v)", p.lane.rail.label, p.ours)
	}
	return fmt.Sprintf("from %s (%v) to %v", p.lane.rail.label, p.ours, p.theirs)
}

func (p *path) Close() error {
	p.handshake.Lock()
	defer p.handshake.Unlock()
	p.handshake.closed = true
	if !p.handshake.preparing {
		return p.pair.Close()
	}
	// This is a fence all the same: no end sends before both have connected.
	p.ended = true
	p.forget(false)
	return nil
}
