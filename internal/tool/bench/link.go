package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"
	"unicode"

	"weft/internal/tool/child"
)

const (
	maxMessage   = 16 << 10
	maxErrorText = 2000 // characters; fits in maxMessage however JSON escapes them
)

func newLink(conn net.Conn) child.Link { return child.NewLink(conn, maxMessage) }

// exchange sends a request and returns its reply, or the failure that the reply reports.
func exchange[M setup | TrialSetup | request](ctx context.Context, l child.Link, message M, limit time.Duration) (reply, error) {
	if err := child.Send(l, message); err != nil {
		return reply{}, err
	}
	got, err := child.Receive[reply](ctx, l, limit)
	if err == nil && got.Error != "" {
		return reply{}, errors.New(printable(got.Error))
	}
	return got, err
}

// answer sends the outcome of a request.
func answer(l child.Link, outcome reply, failure error) error {
	if failure != nil {
		outcome = reply{Error: fmt.Sprintf("%.*s", maxErrorText, failure.Error())}
	}
	return child.Send(l, outcome)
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
