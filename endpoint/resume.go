package endpoint

// The receiver's part of recovery, which recovery.go describes.

import (
	"weft/internal/wire"
)

// recover leaves it to the sender, which may not have noticed.
func (r *RecvComm) recover(p *path, cause error) {
	r.conversation.Send(wire.Message{Trouble: &wire.Drop{Path: p.number, Cause: cause.Error(), Permanent: p.ruledOut}})
}

func (r *RecvComm) ruleOut(p *path, _ error) { p.ruledOut = true }

func (r *RecvComm) hearReset(reset *wire.Reset) error {
	if err := r.closePaths(); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.saidClose {
		return nil
	}
	r.epoch = reset.Epoch
	r.announced, r.toGrant = matchQueue[int]{}, matchQueue[*destination]{}
	for posted := range r.posted.all() {
		if d := posted.value; d.isGranted {
			d.size, d.pieces, d.seen = 0, 0, [len(d.seen)]uint64{}
			r.toGrant.add(d.key, d)
		}
	}
	resume := &wire.Resume{
		Epoch: reset.Epoch, Received: r.account.received, Released: r.account.released, Unfinished: r.unfinished(), Unfit: map[int]string{},
	}
	for place, rail := range r.rails {
		if rail.linkDown.Load() {
			resume.LinksDown = append(resume.LinksDown, place)
		}
		if cause := r.whyUnfit(rail); cause != nil {
			resume.Unfit[place] = cause.Error()
		}
	}
	r.conversation.Send(wire.Message{Resume: resume})
	return nil
}

func (r *RecvComm) unfinished() (keys []wire.Key) {
	for posted := range r.posted.all() {
		keys = append(keys, posted.key)
	}
	return keys
}
