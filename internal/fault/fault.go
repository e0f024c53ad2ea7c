// Package fault sorts errors by who has to act on them.
package fault

import (
	"errors"
	"fmt"

	"go.uber.org/atomic"
)

// Kind is the class of an error. The values are NCCL's result codes, and they
// cross the wire.
type Kind int

// The kinds of error.
const (
	System   Kind = 2 // the kernel, a library or a NIC failed
	Internal Kind = 3 // a bug in weft, or the caller broke the contract
	Usage    Kind = 5 // bad configuration, or sizes that disagree
	Remote   Kind = 6 // the peer or the way to it is gone
)

type classified struct {
	error
	kind     Kind
	format   string
	reported atomic.Bool
}

func (c *classified) Unwrap() error { return c.error }

// Errorf formats an error of this kind, as fmt.Errorf does.
func (k Kind) Errorf(format string, args ...any) error {
	return &classified{error: fmt.Errorf(format, args...), kind: k, format: format}
}

// KindOf returns the kind of err. Errors that nobody classified come from the
// system.
func KindOf(err error) Kind {
	if c, ok := errors.AsType[*classified](err); ok {
		return c.kind
	}
	return System
}

// FirstReport is true once for each cause, however many errors wrap it: one
// dead peer fails many connections but deserves one message.
func FirstReport(err error) bool {
	c, ok := errors.AsType[*classified](err)
	return !ok || !c.reported.Swap(true)
}

// Pattern is equal for errors that differ only in names and figures, as far as
// they were classified.
func Pattern(err error) string {
	if c, ok := errors.AsType[*classified](err); ok {
		return c.format
	}
	return err.Error()
}
