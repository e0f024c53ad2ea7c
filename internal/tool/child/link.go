package child

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

const sendTimeout = 30 * time.Second

// What the other end of a link did wrong. Each reads as the predicate of a sentence about that end.
var (
	ErrClosed  = errors.New("closed the connection")
	ErrGarbled = errors.New("sent something other than weft's messages")
)

// Link carries lines of JSON: between a parent and a child, or to a machine that runs a child on our behalf.
type Link struct {
	net.Conn
	lines *bufio.Reader
}

// NewLink returns a link that refuses messages of more than maxBytes.
func NewLink(conn net.Conn, maxBytes int) Link {
	return Link{conn, bufio.NewReaderSize(conn, maxBytes)}
}

// Send sends one message.
func Send[M any](l Link, message M) error {
	if err := l.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return ErrClosed
	}
	if err := json.NewEncoder(l).Encode(message); err != nil {
		return fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return nil
}

// Receive waits for one message, for at most limit unless that is zero. Cancelling ctx closes the link.
func Receive[M any](ctx context.Context, l Link, limit time.Duration) (message M, err error) {
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	var deadline time.Time
	if limit > 0 {
		deadline = time.Now().Add(limit)
	}
	if err := l.SetReadDeadline(deadline); err != nil {
		return message, ErrClosed
	}
	line, err := l.lines.ReadSlice('\n')
	switch {
	case ctx.Err() != nil:
		return message, context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return message, fmt.Errorf("gave no answer within %v", limit)
	case errors.Is(err, bufio.ErrBufferFull):
		return message, ErrGarbled
	case errors.Is(err, io.EOF):
		return message, ErrClosed
	case err != nil:
		return message, fmt.Errorf("%w: %w", ErrClosed, err)
	case json.Unmarshal(line, &message) != nil:
		return message, ErrGarbled
	}
	return message, nil
}
