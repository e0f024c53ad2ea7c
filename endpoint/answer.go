package endpoint

// The receiver's side of a comm's conversation.

import (
	"fmt"
	"slices"
	"time"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/log"
	"weft/internal/wire"
)

// maxPaths bounds what a peer may dial on one comm.
const maxPaths = 1024

func (r *RecvComm) hear(message *wire.Message) error {
	switch {
	case message.Dial != nil:
		return r.hearDial(message.Dial)
	case message.Drop != nil:
		r.hearDrop(message.Drop)
	case message.Leftover != nil:
		return r.hearLeftover(message.Leftover)
	case message.Reset != nil:
		return r.hearReset(message.Reset)
	case message.Ping:
		r.conversation.Send(wire.Message{Pong: true})
	case message.Stall != "":
		r.tell(log.Stall, peerReports(fault.Remote, message.Stall).Error())
	}
	return nil
}

func (r *RecvComm) hearLeftover(message []byte) error {
	var parcel wire.DataMsg
	if err := parcel.Decode(message); err != nil || parcel.Kind != wire.Small {
		return breach("a leftover that is no small message")
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sealed {
		return nil
	}
	return r.takeSmall(&parcel)
}

func (r *RecvComm) hearDial(dial *wire.Dial) error {
	p, rail, answer, err := r.admitDial(dial)
	if p == nil {
		return err
	}
	lane := callerLane
	if workers := r.device.Workers(); dial.Primary {
		lane = r.primaryLane
	} else if dial.Worker > 0 && workers > 0 {
		// The first workers send and the last receive, so under a light load
		// neither waits for the other.
		lane = workers - int(dial.Worker-1)%workers
	}
	if cause := r.openPath(p, rail, lane); cause != nil {
		r.locked(func() { r.pathDown(p, cause) })
	} else {
		r.answer(p, dial, answer)
	}
	return nil
}

func (r *RecvComm) openPath(p *path, rail *rail, lane int) (err error) {
	if _, err = p.open(rail, lane); err == nil && r.device.GPU() && r.device.flushesUnasked(rail) {
		_, err = r.loopOn(rail)
	}
	return err
}

func (r *RecvComm) answer(p *path, dial *wire.Dial, answer *wire.Answer) {
	r.limitPreparing(p, dial.Timeout)
	p.connect(dial.Offer, func() {
		p.answered, answer.Offer = true, p.backend.Offer()
		r.conversation.Send(wire.Message{Answer: answer})
	})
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
				if !p.answered && !r.sealed {
					r.pathDown(p, fmt.Errorf("nothing answered for the peer's address in %v", limit))
				}
			})
		})
	})
}

// admitDial returns the path to make, or nil if the dial is outdated or wrong.
func (r *RecvComm) admitDial(dial *wire.Dial) (*path, *rail, *wire.Answer, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case dial.Epoch != r.epoch || r.saidClose:
		return nil, nil, nil, nil
	case len(r.paths) >= maxPaths || r.path(dial.Path) != nil || int(dial.Rail) >= len(r.rails) || dial.Primary && r.primary != nil:
		return nil, nil, nil, breach("its dial of path %d, to rail %d, is one too many", dial.Path, dial.Rail)
	}
	rail := r.rails[dial.Rail]
	p := &path{comm: &r.comm, number: dial.Path, purpose: bulkPath, byStandby: dial.Standby, address: "to " + rail.info.Name}
	if dial.Primary {
		// Bulk paths stay on the primary's rail, or within the device.
		p.purpose, r.primary, r.targets = primaryPath, p, r.device.rails
		if r.device.isStandby(rail) {
			r.targets = r.rails[dial.Rail:][:1]
		}
	}
	return p, rail, &wire.Answer{Path: dial.Path, Target: uint8(max(slices.Index(r.targets, rail), 0))}, nil
}

// hearDrop closes this end first, so that neither takes the close for a fault.
func (r *RecvComm) hearDrop(drop *wire.Drop) {
	var p *path
	r.locked(func() {
		if p = r.path(drop.Path); p != nil && p.purpose != primaryPath {
			p.state = dropping
		}
	})
	if p != nil && p.purpose != primaryPath {
		r.closeSpare(p)
	}
	r.conversation.Send(wire.Message{Drop: &wire.Drop{Path: drop.Path}})
}

// greeted answers a path's first message, or a probe.
func (r *RecvComm) greeted(p *path) {
	if p.state == dialing {
		p.comeUp()
	}
	p.owesHello = true
	p.schedule()
}

func (r *RecvComm) missed(*path, error) {}
