package endpoint

// What the receiver does with the messages that come by its paths.

import (
	"weft/internal/sys"
	"weft/internal/wire"
)

func (r *RecvComm) received(p *path, message []byte) error {
	var parcel wire.DataMsg
	if err := parcel.Decode(message); err != nil {
		return breach("%v", err)
	}
	switch parcel.Kind {
	case wire.Small:
		p.count(len(parcel.Payload))
		return r.takeSmallAndEmpties(&parcel)
	case wire.ReadyToSend:
		return r.takeAnnouncement(parcel.Key, int(parcel.Number))
	default:
		r.greeted(p)
		return nil
	}
}

func (r *RecvComm) takeSmall(parcel *wire.DataMsg) error {
	if len(parcel.Payload) > r.smallLimit {
		return breach("a small message of %d bytes", len(parcel.Payload))
	}
	if isNew, err := r.account.admit(parcel); !isNew {
		return err
	}
	r.watch(slow)
	if r.smallRun++; len(parcel.Payload) >= r.directFrom {
		defer r.noteLarge()
	}
	if i := r.posted.find(parcel.Key); i >= 0 {
		d := r.posted.at(i).value
		r.retire(d)
		return r.deliver(d, parcel.Payload)
	}
	r.announced.take(parcel.Key)
	parked, err := r.device.rails[0].pool.Take(len(parcel.Payload))
	if err != nil {
		return err
	}
	r.parked.add(parcel.Key, stored{parked, parked.Space[:copy(parked.Space, parcel.Payload)]})
	return nil
}

func (r *RecvComm) deliver(d *destination, payload []byte) error {
	if len(payload) > len(d.data) {
		return oversized(d.key, len(payload), len(d.data))
	}
	sys.CopyWords(d.data, payload)
	d.size = len(payload)
	d.receive.pending.Dec()
	if r.account.release(len(payload)) {
		r.schedulePrimary()
	}
	r.watch(slow)
	return nil
}
