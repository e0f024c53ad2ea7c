package endpoint

// The receiver's side of a comm's conversation: it answers the sender's dials.

import (
	"fmt"
	"slices"
	"time"

	"weft/endpoint/internal/poll"
	"weft/endpoint/internal/route"
	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/wire"
)

// maxPaths bounds what a peer may dial on one comm.
const maxPaths = 1024

func (r *RecvComm) handleControl(message *wire.Message) error {
	switch {
	case message.Dial != nil:
		return r.handleDial(message.Dial)
	case message.Drop != nil:
		r.handleDrop(message.Drop)
	case message.Leftover != nil:
		return r.handleLeftover(message.Leftover, message.Piece)
	case message.Reset != nil:
		return r.handleReset(message.Reset)
	case message.Ping:
		r.conversation.Send(wire.Message{Pong: true})
	case message.Stall != "":
		r.log(log.Stall, peerReports(fault.Remote, message.Stall).Error())
	}
	return nil
}

func (r *RecvComm) handleLeftover(data []byte, piece *wire.Piece) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	var message wire.DataMsg
	switch {
	case r.life.isSealed():
		return nil
	case piece != nil:
		return r.flow.HandleLeftover(piece, data)
	case message.Decode(data) != nil || message.Kind != wire.Small:
		return wire.ProtocolErrorf("a leftover that is no small message")
	}
	err := r.flow.HandleSmall(&message)
	r.doLocked(r.flow.TakeWork(), slow)
	return err
}

func (r *RecvComm) handleDial(dial *wire.Dial) (err error) {
	var p *path
	answer := &wire.Answer{Path: dial.Path}
	r.locked(func() {
		if p, err = r.newPathLocked(dial); p != nil {
			answer.Target = uint8(max(slices.Index(r.targets, p.rail), 0))
		}
	})
	if p == nil {
		return err
	}
	if _, err = p.open(); err == nil && p.purpose != route.Probe && r.device.GPU() && r.device.flushesUnasked(p.rail) {
		err = r.openLoop(p.rail)
	}
	if err != nil {
		r.locked(func() { p.failLocked(err) })
		return nil
	}
	r.limitPreparing(p, dial.Timeout)
	p.connect(dial.Offer, func() {
		p.answered, answer.Offer = true, p.backend.Offer()
		r.conversation.Send(wire.Message{Answer: answer})
	})
	return nil
}

// newPathLocked returns the path to open, or nil if the dial is outdated or wrong.
func (r *RecvComm) newPathLocked(dial *wire.Dial) (*path, error) {
	switch {
	case dial.Epoch != r.epoch || !r.life.isOpen():
		return nil, nil
	case len(r.paths) >= maxPaths || r.pathLocked(dial.Path) != nil || int(dial.Rail) >= len(r.rails) || dial.Primary && r.primary != nil:
		return nil, wire.ProtocolErrorf("its dial of path %d, to rail %d, is one too many", dial.Path, dial.Rail)
	}
	rail := r.rails[dial.Rail]
	if cause := r.whyUnfitLocked(rail); cause != nil && dial.Probe {
		r.conversation.Send(wire.Message{Drop: &wire.Drop{Path: dial.Path, Cause: cause.Error(), Permanent: true}})
		return nil, nil
	}
	p := &path{
		comm: &r.comm, rail: rail, laneNumber: poll.CallerLane, number: dial.Path, purpose: route.Bulk,
		byStandby: dial.Standby, address: "to " + rail.Info.Name, transit: transit{peerRail: log.Excerpt(dial.From, maxRailName)},
	}
	if dial.Primary {
		// Bulk paths stay on the primary's rail, or within the device.
		p.purpose, p.laneNumber, r.primary, r.targets = route.Primary, r.primaryLaneOn(rail), p, r.device.rails
		p.expects = dial.Whole && rail.Info.Expects && r.flow.GrantsAll()
		if r.device.isStandby(rail) {
			r.targets = r.rails[dial.Rail:][:1]
		}
	} else if dial.Probe {
		p.purpose = route.Probe
	} else if workers := r.engine.workersOn(rail); dial.Worker > 0 && workers > 0 {
		// The first workers send and the last receive, so under a light load
		// neither waits for the other.
		p.laneNumber = workers - int(dial.Worker-1)%workers
	}
	return p, nil
}

// limitPreparing gives up a path whose back end still seeks the sender's NIC.
// The sender's own clock starts only with the answer, and other routes wait.
func (r *RecvComm) limitPreparing(p *path, limit time.Duration) {
	if _, slow := p.backend.(transport.Preparer); !slow || !r.failover || limit <= 0 || limit >= r.engine.config.ConnectTimeout {
		return
	}
	time.AfterFunc(limit, func() {
		r.engine.config.Guard.Run(func() {
			r.locked(func() {
				if !p.answered && !r.life.isSealed() {
					p.failLocked(fmt.Errorf("nothing answered for the peer's address in %v", limit))
				}
			})
		})
	})
}

// linkUpLocked tells the sender, which dials no rail that it takes for down.
func (r *RecvComm) linkUpLocked(*rail) {
	r.conversation.Send(wire.Message{Rails: each(r.rails, (*rail).describe)})
}

// handleDrop closes this end first, so that neither takes the close for a fault.
func (r *RecvComm) handleDrop(drop *wire.Drop) {
	var p *path
	r.locked(func() {
		if p = r.pathLocked(drop.Path); p != nil && p.purpose != route.Primary {
			p.state = dropping
		}
	})
	if p != nil && p.purpose != route.Primary {
		r.warn(p.close())
	}
	r.conversation.Send(wire.Message{Drop: &wire.Drop{Path: drop.Path}})
}
