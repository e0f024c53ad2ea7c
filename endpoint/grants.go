package endpoint

// Granted buffers: when to offer one, and counting the pieces that land in it.

import (
	"math/bits"

	"weft/internal/fault"
	"weft/internal/wire"
)

// expectsWrite says whether to grant d unasked. A grant costs as much as a small
// message, and NCCL posts far more room than it fills, so the sizes that came
// lately are the better guide. A wrong guess costs an announcement.
func (r *RecvComm) expectsWrite(d *destination) bool {
	const longRun = 16
	return len(d.data) > r.smallLimit && (r.smallRun < longRun || r.smallLimit == 0)
}

// noteLarge ends a run of small messages, and grants what it had held back.
func (r *RecvComm) noteLarge() {
	held := r.smallRun > 0
	r.smallRun, r.sawLarge = 0, true
	for i := 0; held && i < r.posted.len(); i++ {
		if d := r.posted.at(i).value; len(d.data) > r.smallLimit {
			_ = r.grant(d, 0) // nothing is smaller than an empty send
		}
	}
}

// grant offers d to its send, which is known to have at least size bytes.
func (r *RecvComm) grant(d *destination, size int) error {
	if size > len(d.data) {
		return oversized(d.key, size, len(d.data))
	}
	// The farewell has listed every buffer that may still be written.
	if !d.isGranted && !r.saidClose {
		// Names go round, so that a stray notice finds an unused one.
		for r.lastGrant++; r.granted[r.lastGrant] != nil; {
			r.lastGrant++
		}
		d.isGranted, d.name, r.granted[r.lastGrant] = true, r.lastGrant, d
		r.toGrant.add(d.key, d)
		r.schedulePrimary()
	}
	return nil
}

func (r *RecvComm) takeAnnouncement(key wire.Key, size int) error {
	if size > r.smallLimit {
		defer r.noteLarge()
	}
	switch i := r.posted.find(key); {
	case i >= 0:
		return r.grant(r.posted.at(i).value, size)
	case r.sequences.issued(key) || r.parked.find(key) >= 0:
		// Its message overtook it.
	case r.announced.len() >= 2*maxSends:
		return breach("more announcements than it can have sends")
	default:
		r.announced.add(key, size)
	}
	return nil
}

func (r *RecvComm) landed(p *path, notice wire.PieceID, length int) error {
	d := r.granted[notice.Buffer()]
	if d == nil {
		return fault.System.Errorf("%s reported a piece of %d bytes for no posted receive of comm %d: a completion is unknown or came twice. "+
			"Its buffer last held %v, of which 0 bytes are outstanding", p.lane.rail.info.Name, length, r.number, r.lastKeys[notice.Buffer()])
	}
	word, bit := notice.Piece()/64, uint64(1)<<(notice.Piece()%64)
	if d.seen[word]&bit != 0 || length <= 0 || length > len(d.data)-d.size {
		return fault.System.Errorf("%s reported piece %d of comm %d, %v, twice or with a wrong length (%d bytes); up to %d bytes are outstanding",
			p.lane.rail.info.Name, notice.Piece(), r.number, d.key, length, len(d.data)-d.size)
	}
	if d.buffer.memory.GPU {
		r.noteGPUWrite(p, d)
	}
	d.seen[word] |= bit
	d.size += length
	p.count(length)
	if notice.Last() {
		d.pieces = notice.Piece() + 1
	}
	if bits.OnesCount64(d.seen[0])+bits.OnesCount64(d.seen[1]) == d.pieces {
		r.retire(d)
		r.noteLarge()
		// The path that brought the last piece acknowledges, on its own thread.
		p.landed = append(p.landed, d)
		p.schedule()
	}
	return nil
}

func (r *RecvComm) awaitsWrites() bool {
	for posted := range r.posted.all() {
		if posted.value.isGranted {
			return true
		}
	}
	return false
}
