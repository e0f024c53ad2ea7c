package bench

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"
	"unicode"
)

const (
	maxMessage   = 16 << 10
	maxErrorText = 2000 // characters; fits in maxMessage however JSON escapes them
)

var (
	errClosed  = errors.New("closed the connection")
	errGarbled = errors.New("sent something other than weft bench's messages")
)

// link carries lines of JSON, to a rank process or to the other machine.
type link struct {
	net.Conn
	lines *bufio.Reader
}

type message interface {
	greeting | Inventory | setup | order | reply
}

func newLink(conn net.Conn) link { return link{conn, bufio.NewReaderSize(conn, maxMessage)} }

func send[M message](l link, m M) error {
	if err := l.SetWriteDeadline(time.Now().Add(patience)); err != nil {
		return errClosed
	}
	if err := json.NewEncoder(l).Encode(m); err != nil {
		return fmt.Errorf("%w: %w", errClosed, err)
	}
	return nil
}

// receive waits for one message, for at most limit unless that is zero. Cancelling ctx closes the link.
func receive[M message](ctx context.Context, l link, limit time.Duration) (M, error) {
	defer context.AfterFunc(ctx, func() { _ = l.Close() })()
	var m M
	var deadline time.Time
	if limit > 0 {
		deadline = time.Now().Add(limit)
	}
	if err := l.SetReadDeadline(deadline); err != nil {
		return m, errClosed
	}
	line, err := l.lines.ReadSlice('\n')
	switch {
	case ctx.Err() != nil:
		return m, context.Cause(ctx)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return m, fmt.Errorf("gave no answer within %v", limit)
	case errors.Is(err, bufio.ErrBufferFull):
		return m, errGarbled
	case errors.Is(err, io.EOF):
		return m, errClosed
	case err != nil:
		return m, fmt.Errorf("%w: %w", errClosed, err)
	case json.Unmarshal(line, &m) != nil:
		return m, errGarbled
	}
	return m, nil
}

// exchange sends a request and returns its reply, or the failure that the reply reports.
func exchange[M message](ctx context.Context, l link, request M, limit time.Duration) (reply, error) {
	if err := send(l, request); err != nil {
		return reply{}, err
	}
	got, err := receive[reply](ctx, l, limit)
	if err == nil && got.Error != "" {
		return reply{}, errors.New(printable(got.Error))
	}
	return got, err
}

// answer sends the outcome of an order.
func answer(l link, outcome reply, failure error) error {
	if failure != nil {
		outcome = reply{Error: fmt.Sprintf("%.*s", maxErrorText, failure.Error())}
	}
	return send(l, outcome)
}

// printable keeps another machine's text from driving this one's terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) || r == '\n' {
			return r
		}
		return ' '
	}, text)
}
