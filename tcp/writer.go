package tcp

import (
	"errors"

	"weft/endpoint/transport"
	"weft/internal/wire"
	"weft/tcp/internal/sock"
)

const (
	// batchSize is how much output is worth a system call before the engine's Submit.
	batchSize = 64 << 10
	// largestIdleOutput is the most buffer that a connection keeps after a backlog. One
	// comm that runs ahead of its receiver must fit, or each burst would allocate.
	largestIdleOutput = 2 * wire.Window
)

// writer is a connection's output. Messages are copied into it, so that a path can
// close in the middle of its frame without harm to the others. Their comms' credit
// bounds it.
type writer struct {
	out  []byte
	sent int
	// piece is what is left of a piece's bytes. It follows out[:pieceAt].
	piece   []byte
	pieceAt int
	pieceOp transport.OpID

	writable bool
}

func (w *writer) canWrite() bool { return w.writable && (w.sent < len(w.out) || w.piece != nil) }

// write sends until all is sent, or the socket is full.
func (c *conn) write() error {
	for c.canWrite() {
		head := c.out[c.sent:]
		if c.piece != nil {
			head = c.out[c.sent:c.pieceAt]
		}
		count, err := c.fd.Write(head, c.piece)
		if errors.Is(err, sock.ErrAgain) {
			c.writable = false
			break
		} else if err != nil {
			return err
		}
		if c.sent += min(count, len(head)); count > len(head) {
			event := transport.Event{Kind: transport.Moved}
			if c.piece = c.piece[count-len(head):]; len(c.piece) == 0 {
				c.piece, event = nil, transport.Event{Kind: transport.Completed, Path: c.bulk.id, Op: c.pieceOp}
			}
			c.lane.emit(event)
		}
	}
	if c.sent >= len(c.out)/2 { // so that a backlog is moved only now and then
		c.out, c.pieceAt, c.sent = c.out[:copy(c.out, c.out[c.sent:])], c.pieceAt-c.sent, 0
		if len(c.out) == 0 && cap(c.out) > largestIdleOutput {
			c.out = nil
		}
	}
	return nil
}
