// Package log hands weft's messages to the host's logger, one clean line each.
package log

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
)

// Level says how much a line matters.
type Level int

// The levels that weft uses. Those after Warn are warnings too, of kinds that
// are counted and named in the event log.
const (
	Info Level = iota
	Warn
	Stall
	Failover
	Outage // a failover with nowhere to go
	Recovery
	Error
)

// Logger receives finished lines. It must be safe for concurrent use.
type Logger func(level Level, line string)

// Infof logs a line that NCCL shows at NCCL_DEBUG=INFO.
func (l Logger) Infof(format string, args ...any) {
	l(Info, Printable(fmt.Sprintf(format, args...)))
}

// Warnf logs a line that NCCL shows at NCCL_DEBUG=WARN.
func (l Logger) Warnf(format string, args ...any) {
	l(Warn, Printable(fmt.Sprintf(format, args...)))
}

// Logf logs a line of any level.
func (l Logger) Logf(level Level, format string, args ...any) {
	l(level, Printable(fmt.Sprintf(format, args...)))
}

// Alerter receives the few lines that change the outcome of a job, for a user whose NCCL
// hides warnings. Each starts with the outcome. Lines with equal causes report the
// same event. It must be safe for concurrent use, and may be nil.
type Alerter func(level Level, cause, line string)

// Alertf passes on one line. It adds to the log, and does not replace it.
func (a Alerter) Alertf(level Level, cause, format string, args ...any) {
	if a != nil {
		a(level, cause, Printable(fmt.Sprintf(format, args...)))
	}
}

// Printable escapes control characters, so that text from a user or a peer
// can neither forge a log line nor drive a terminal.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
