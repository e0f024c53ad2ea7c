package memnet

import (
	"slices"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
)

// expectation is a receive that a provider would hold until its piece comes, or its path is closed.
type expectation struct {
	piece  wire.PieceID
	memory []byte
}

// Expect implements transport.Expecter.
func (p *path) Expect(piece wire.PieceID, memory []byte, _ transport.Region) {
	n := p.lane.rail.network
	n.mu.Lock()
	defer n.mu.Unlock()
	p.expected = append(p.expected, expectation{piece, memory})
}

func (p *path) meetExpectation(piece wire.PieceID) {
	p.expected = slices.DeleteFunc(p.expected, func(e expectation) bool { return e.piece == piece })
}

// Expects reports whether an open path still waits for a piece of this memory.
func (n *Network) Expects(memory []byte) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, p := range n.paths {
		if slices.ContainsFunc(p.expected, func(e expectation) bool { return sys.AddressOf(e.memory) == sys.AddressOf(memory) }) {
			return len(memory) > 0
		}
	}
	return false
}
