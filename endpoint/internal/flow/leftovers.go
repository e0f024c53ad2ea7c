package flow

import "weft/internal/wire"

// leftover is a copied send whose sender has gone before its receive was filled.
type leftover struct {
	data  []byte
	piece wire.Piece // any of its own
	seen  pieceSet
}

// SenderLost has copied pieces read without their receives, since the paths will
// soon close and NCCL has taken those sends for done.
func (r *Receiver) SenderLost() {
	r.senderLost = true
	r.resumePaths()
}

// HandleLeftover takes a piece of a copied send from a sender that closes. It is
// delivered only after Finish, as a path may still be filling the same receive.
func (r *Receiver) HandleLeftover(piece *wire.Piece, data []byte) error {
	if !piece.Valid() {
		return wire.ProtocolErrorf("a leftover of %d bytes, cut every %d", piece.Total, piece.Size)
	}
	parked, err := r.leftoverOf(piece)
	if err != nil {
		return err
	}
	if into := piece.Of(parked.data); copy(into, data) != len(into) {
		return wire.ProtocolErrorf("a leftover that is too short")
	}
	parked.seen.add(int(piece.Index))
	return nil
}

func (r *Receiver) leftoverOf(piece *wire.Piece) (*leftover, error) {
	parked := r.leftovers[piece.Key]
	if parked != nil && parked.piece.Total == piece.Total && parked.piece.Size == piece.Size {
		return parked, nil
	}
	// Each copy may come twice: by the control channel, and by a path.
	if r.leftoverBytes += int(piece.Total); piece.Total > wire.MaxCopy || r.leftoverBytes > 2*wire.CopyBudget {
		return nil, wire.ProtocolErrorf("it left more behind than it can have copied")
	}
	if r.leftovers == nil {
		r.leftovers = map[wire.Key]*leftover{}
	}
	fresh := &leftover{data: make([]byte, piece.Total), piece: *piece}
	if parked == nil || !parked.isWhole() {
		r.leftovers[piece.Key] = fresh
	}
	return fresh, nil
}

func (l *leftover) isWhole() bool { return l.seen.len() == l.piece.Count() }

// deliverLeftover fills b, if its send was left behind whole.
func (r *Receiver) deliverLeftover(b *RecvBuffer) error {
	parked := r.leftovers[b.key]
	if parked == nil || !parked.isWhole() {
		return nil
	}
	delete(r.leftovers, b.key)
	return b.fill(parked.data)
}
