package endpoint

import (
	"cmp"
	"slices"
	"time"

	"weft/internal/wire"
)

// start begins writing a send that has its grant.
func (s *SendComm) start(r *send, grant *wire.Grant) {
	if len(r.data) == 0 {
		// Nothing can be written, and the grant is proof of room for it.
		s.sendSmall(r)
		return
	}
	if !r.wasGranted {
		r.since = time.Time{} // it waits for something else now
	}
	r.grant, r.cut, r.inFlight, r.arrived = *grant, 0, 0, false
	r.wasGranted, r.waited = true, false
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
	// A message is quickest when every path has one equal part of it. Parts much
	// longer than the rail asks for would keep a slow path's share from the others.
	piece := min(divideUp(size, cmp.Or(s.bulk.workersUp, 1+len(s.bulk.plan))), wire.MaxPiece)
	if least := s.device.rails[0].info.PieceSize; least > 0 {
		piece = min(max(piece, least), 2*least)
	}
	piece = max(piece, divideUp(size, wire.MaxPieces))
	return divideUp(piece, wire.PieceAlignment) * wire.PieceAlignment
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// carries reports whether p takes pieces. NCCL's thread copies only while no
// worker can.
func (s *SendComm) carries(p *path) bool {
	return p.state == up && p.purpose != scoutPath && (p.leftToWorker() || s.bulk.workersUp == 0)
}

func (p *path) hasRoomForPiece() bool { return p.ledger.pieces < p.lane.rail.info.WriteDepth }

// scheduleCarriers calls up a free path for each piece. Busy ones come back for
// more by themselves.
func (s *SendComm) scheduleCarriers(pieces int) {
	// Paths take turns, but the first workers are preferred: under a light load
	// those stay awake, and the others asleep.
	if s.bulk.turn++; s.bulk.workersUp > 0 {
		s.bulk.turn = 0
	}
	paths := s.paths
	if workers := s.bulk.workersUp; workers > 1 && workers == len(paths)-1 && pieces == 1 && len(s.device.rails) == 1 {
		// Waking another worker takes longer than waiting for one of these.
		paths = paths[:1+workers/2]
	}
	for _, idleOnly := range [...]bool{true, false} {
		for i := 0; i < len(paths) && pieces > 0; i++ {
			p := paths[(s.bulk.turn+i)%len(paths)]
			if s.carries(p) && p.hasRoomForPiece() && !p.scheduled.Load() && (!idleOnly || !p.lane.isPosting()) {
				p.schedule()
				pieces--
			}
		}
	}
}

func (s *SendComm) awaitsWrites() bool { return false }

func (s *SendComm) hasPieces() bool { return s.cutting.len() > 0 }

func (s *SendComm) nextPiece(p *path, op *operation) bool {
	if !s.hasPieces() || !s.carries(p) || !p.hasRoomForPiece() || s.idlerIsComing(p) {
		return false
	}
	r := *s.cutting.at(0)
	start, end := r.cut, min(r.cut+r.pieceSize, len(r.data))
	last := end == len(r.data)
	op.send, op.key, op.data = r, r.key, r.data[start:end]
	op.target = r.grant.Targets[p.target]
	op.target.Address += uint64(start)
	op.notice = wire.NewPieceID(r.grant.Buffer, start/r.pieceSize, last)
	r.cut = end
	r.inFlight++
	if last {
		s.cutting.pop()
	}
	return true
}

// idlerIsComing keeps the first path that is served from taking a whole message.
// p has a piece in flight then, and looks again when that completes.
func (s *SendComm) idlerIsComing(p *path) bool {
	return p.ledger.pieces > 0 && slices.ContainsFunc(s.paths, func(other *path) bool {
		return other.ledger.pieces < p.ledger.pieces && other.scheduled.Load() && s.carries(other)
	})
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
