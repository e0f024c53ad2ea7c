package endpoint

import (
	"cmp"

	"weft/internal/wire"
)

// start begins writing a send that has its grant.
func (s *SendComm) start(r *send, grant *wire.Grant) {
	if len(r.data) == 0 {
		// Nothing can be written, and the grant is proof of room for it.
		s.sendSmall(r)
		return
	}
	r.grant, r.cut, r.inFlight, r.arrived = *grant, 0, 0, false
	r.pieceSize = s.pieceSize(len(r.data))
	s.writing.add(r.key, r)
	s.cutting.push(r)
	s.wantBulk()
	s.scheduleCarriers(divideUp(len(r.data), r.pieceSize))
}

func (s *SendComm) pieceSize(size int) int {
	if len(s.bulk.plan) == 0 {
		return wire.MaxPiece
	}
	piece := cmp.Or(s.device.rails[0].info.PieceSize, min(divideUp(size, 1+len(s.bulk.plan)), wire.MaxPiece))
	piece = max(piece, divideUp(size, wire.MaxPieces))
	return divideUp(piece, wire.PieceAlignment) * wire.PieceAlignment
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// carries reports whether p takes pieces. NCCL's thread copies only while no
// worker can.
func (s *SendComm) carries(p *path) bool {
	return p.state == up && (p.lane.worker || s.bulk.workersUp == 0)
}

func (p *path) hasRoomForPiece() bool { return p.ledger.pieces < p.lane.rail.info.WriteDepth }

// scheduleCarriers calls up a free path for each piece, taking turns. Busy ones
// come back for more by themselves.
func (s *SendComm) scheduleCarriers(pieces int) {
	for left := len(s.paths); left > 0 && pieces > 0; left-- {
		s.bulk.turn = (s.bulk.turn + 1) % len(s.paths)
		if p := s.paths[s.bulk.turn]; s.carries(p) && p.hasRoomForPiece() && !p.scheduled.Load() {
			p.schedule()
			pieces--
		}
	}
}

func (s *SendComm) hasPieces() bool { return s.cutting.len() > 0 }

func (s *SendComm) nextPiece(p *path, op *operation) bool {
	if !s.hasPieces() || !s.carries(p) || !p.hasRoomForPiece() {
		return false
	}
	r := *s.cutting.at(0)
	start, end := r.cut, min(r.cut+r.pieceSize, len(r.data))
	last := end == len(r.data)
	op.send, op.key, op.data = r, r.key, r.data[start:end]
	op.target = r.grant.Targets[p.target]
	op.target.Address += uint64(start)
	op.notice = wire.NewNotice(r.grant.Buffer, start/r.pieceSize, last)
	r.cut = end
	r.inFlight++
	if last {
		s.cutting.pop()
	}
	return true
}

// arrive takes the receiver's word that a send has landed whole.
func (s *SendComm) arrive(key wire.Key) error {
	i := s.writing.find(key)
	if i < 0 {
		return breach("it acknowledged %v, which is not being written", key)
	}
	r := s.writing.at(i).value
	if r.arrived || r.cut < len(r.data) {
		return breach("it acknowledged %v twice or too soon", key)
	}
	r.arrived = true
	r.finishIfDone()
	return nil
}

func (r *send) retirePiece() {
	r.inFlight--
	r.finishIfDone()
}

func (r *send) finishIfDone() {
	if r.arrived && r.inFlight == 0 {
		r.comm.writing.take(r.key)
		r.pending.Store(0)
	}
}
