package endpoint

import (
	"weft/internal/sys"
	"weft/internal/wire"
)

// creditBatch is how much credit is worth a message of its own. A sender that
// lacks credit for the largest small message is always owed more than this.
const creditBatch = wire.Window / 2

// account is a receiver's count of small messages and of their credit.
type account struct {
	received, spent, released  uint32
	toldReceived, toldReleased uint32
	due                        bool
}

// admit counts a small message, unless it came before by another way.
func (a *account) admit(parcel *wire.DataMsg) (isNew bool, err error) {
	if before(parcel.Number, a.received) {
		return false, nil
	}
	if parcel.Number != a.received {
		return false, breach("small message %d came when %d was due", parcel.Number, a.received)
	}
	a.received++
	// An empty send that has a grant needs no credit.
	if a.spent += wire.Cost(len(parcel.Payload)); a.spent-a.released > wire.Window+maxSends*wire.Overhead {
		return false, breach("it sent more than its credit")
	}
	return true, nil
}

// release frees a delivered message's credit, and reports whether the sender
// should now be told.
func (a *account) release(size int) bool {
	a.released += wire.Cost(size)
	a.due = a.due || a.released-a.toldReleased >= creditBatch
	return a.due
}

// next composes a report of all that p owes the sender.
func (r *RecvComm) next(p *path, op *operation) (bool, error) {
	primary := p.purpose == primaryPath
	owes := p.owesHello || len(p.landed) > 0 || primary && (r.account.due || r.toGrant.len() > 0)
	if p.state != up || !owes {
		return false, nil
	}
	a, report := &r.account, &r.report
	report.Received, report.Released, report.Targets = a.received, a.released, len(r.targets)
	report.Done, report.Grants = report.Done[:0], report.Grants[:0]
	p.owesHello = false
	if primary {
		a.toldReceived, a.toldReleased, a.due = a.received, a.released, false
	}
	for len(p.landed) > 0 && report.HasRoom() {
		last := len(p.landed) - 1
		d := p.landed[last]
		p.landed, p.settles = p.landed[:last], append(p.settles, d.receive)
		report.Done, op.key = append(report.Done, d.key), d.key
	}
	for primary && r.toGrant.len() > 0 && report.HasRoom() {
		d := r.toGrant.pop().value
		report.Grants, op.key = append(report.Grants, wire.Grant{}), d.key
		if err := r.fillGrant(&report.Grants[len(report.Grants)-1], d); err != nil {
			return false, err
		}
	}
	var err error
	if op.slot, err = p.lane.rail.pool.Take(report.Size()); err == nil {
		op.data = report.Encode(op.slot.Space)
	}
	return true, err
}

func (r *RecvComm) fillGrant(grant *wire.Grant, d *destination) error {
	grant.Key, grant.Size, grant.Buffer = d.key, uint32(len(d.data)), d.name
	if len(d.data) == 0 {
		return nil
	}
	offset, _ := sys.Offset(d.buffer.memory.Bytes, d.data)
	for i, rail := range r.targets {
		region, err := d.buffer.on(rail)
		if err != nil {
			return err
		}
		grant.Targets[i] = region.Target()
		grant.Targets[i].Address += offset
	}
	return nil
}

// tend sends what was too little for a report of its own, so that an idle
// sender keeps no copies.
func (r *RecvComm) tend(pace) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a := &r.account
	if a.received != a.toldReceived || a.released != a.toldReleased {
		a.due = true
		r.schedulePrimary()
	}
}
