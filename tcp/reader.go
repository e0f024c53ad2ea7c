package tcp

import (
	"errors"
	"fmt"
	"slices"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/tcp/internal/sock"
)

const (
	// The buffer starts small, as most sockets bring only a few bytes at a time.
	smallestInput = 256
	largestInput  = 128 << 10

	wordSize = 8
)

// reader is a connection's input. Events point into its buffer, so that is moved
// only at the start of a turn.
type reader struct {
	in    []byte // read from the socket
	taken int    // how much of that has been handled
	frame frame

	// into is what is left to fill of a piece, which has length bytes in all.
	into   []byte
	length int
	// partWord holds the bytes of it that are read, but are no whole word yet.
	partWord   [wordSize]byte
	partLength int

	readable, hungUp, paused, ended bool
}

// canRead reports whether a turn may get anywhere.
func (r *reader) canRead() bool {
	return !r.paused && !r.ended && (r.readable || r.into == nil && r.hasFrame())
}

func (r *reader) hasFrame() bool {
	size, err := r.frame.parse(r.in[r.taken:])
	return err != nil || size <= len(r.in)-r.taken
}

// read takes one turn: what the socket has of messages, or of one piece.
func (c *conn) read() (err error) {
	if c.into == nil {
		if !c.hasFrame() {
			err = c.readFrames()
		}
		if err == nil {
			err = c.handleFrames()
		}
	}
	if err == nil && c.into != nil {
		err = c.readPiece()
	}
	if errors.Is(err, sock.ErrAgain) {
		c.readable, err = false, nil
	}
	return err
}

func (c *conn) readFrames() error {
	size, _ := c.frame.parse(c.in[c.taken:]) // hasFrame has seen no error
	wasFull := len(c.in) == cap(c.in)
	c.in, c.taken = c.in[:copy(c.in, c.in[c.taken:])], 0
	if !c.takesPieces() {
		if size = max(size, cap(c.in), smallestInput); wasFull {
			size = max(size, min(2*cap(c.in), largestInput))
		}
	}
	c.in = slices.Grow(c.in, size-len(c.in))
	count, err := c.fd.Read(c.in[len(c.in):size], nil)
	if c.in = c.in[:len(c.in)+count]; len(c.in) < size && err == nil {
		c.readable = c.hungUp // it is empty, and epoll will say when more comes
	}
	return err
}

func (c *conn) handleFrames() error {
	for f := &c.frame; c.taken < len(c.in) && !c.paused; {
		size, err := f.parse(c.in[c.taken:])
		if err == nil && size > len(c.in)-c.taken {
			return nil
		}
		if err == nil {
			err = c.handleFrame(f)
		}
		if err != nil {
			return fault.Remote.Errorf("the peer or the network broke weft's protocol: %w", err)
		}
		if !c.paused {
			c.taken += size
		}
	}
	return nil
}

func (c *conn) handleFrame(f *frame) error {
	p := c.bulk
	if p == nil {
		if p = c.lane.paths[f.to]; p == nil && f.kind != pieceFrame {
			return nil // for a path that has closed
		}
	}
	switch {
	case p == nil || p.token != f.to:
	case f.kind == messageFrame && p.conn == c:
		p.heard = true
		c.lane.emit(transport.Event{Kind: transport.Received, Path: p.id, Message: f.body})
		return nil
	case f.kind == pieceFrame && c.takesPieces():
		c.into = p.placer.Place(&f.piece)
		c.length, c.paused = len(c.into), c.into == nil
		return nil
	case f.kind == attachFrame && c.bulk == nil && !c.dialed && p.conn == nil && !p.isBulk:
		p.attach(c)
		return nil
	}
	return fmt.Errorf("a frame of kind %d that does not belong on its socket", f.kind)
}

// readPiece takes the start of the next frame in the same call.
func (c *conn) readPiece() error {
	to, next, have := c.into, c.in[:shortestFrame], 0
	inWords := c.frame.piece.Total <= wire.MaxSmall || c.bulk.inOrder
	if inWords {
		if to = c.lane.scratch[:min(len(c.into), len(c.lane.scratch))]; len(to) < len(c.into) {
			next = nil
		}
		have = copy(to, c.partWord[:c.partLength])
	}
	count, err := c.fd.Read(to[have:], next)
	have += count
	done := min(have, len(to))
	if inWords {
		done = c.storeWords(to[:done])
	}
	c.into, c.in, c.taken = c.into[done:], c.in[:max(have-len(to), 0)], 0
	if len(c.into) == 0 {
		c.into, c.readable = nil, len(c.in) == shortestFrame || c.hungUp
		c.lane.emit(transport.Event{Kind: transport.Landed, Path: c.bulk.id, Length: c.length})
	} else if count > 0 {
		c.lane.emit(transport.Event{Kind: transport.Moved})
	}
	return err
}

// storeWords copies the next bytes of a send that may be NCCL's LL or LL128, and returns how
// many. A GPU trusts a flag as it appears, and a read may end within the 8-byte word that has it.
func (r *reader) storeWords(data []byte) int {
	whole := len(data)
	if whole < len(r.into) {
		whole = max(whole-int((sys.AddressOf(r.into)+sys.Address(whole))%wordSize), 0)
	}
	sys.CopyWords(r.into, data[:whole])
	r.partLength = copy(r.partWord[:], data[whole:])
	return whole
}
