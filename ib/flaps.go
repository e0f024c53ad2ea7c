package ib

import (
	"fmt"
	"time"

	"weft/endpoint/transport"
)

const (
	// flapHoldTime is how long a port must hold its state to end a run of flaps.
	flapHoldTime = 3 * time.Second
	// flapLogInterval is how often a run that does not end is logged.
	flapLogInterval = time.Minute
)

// flaps decides what to log of a port's changes: a line for going down, a line for coming back,
// and a count for those that follow closely.
type flaps struct {
	down            bool
	changed, logged time.Time
	counting        bool
	count           int // times that it went down and was not logged
}

// change returns what to log, if anything.
func (f *flaps) change(up bool, now time.Time, link string) (message string) {
	if up != f.down {
		return "" // drivers repeat themselves
	}
	lasted := now.Sub(f.changed)
	f.down, f.changed = !up, now
	switch {
	case f.counting:
		if f.down {
			f.count++
		}
		return ""
	case f.down:
		return "the port went DOWN. Check the cable or switch port of " + link
	}
	f.counting, f.logged = true, now
	return fmt.Sprintf("the port is ACTIVE again, after %v", lasted.Round(100*time.Millisecond))
}

// onTimer returns a count that is due, and when to call again.
func (f *flaps) onTimer(now time.Time) (message string, wait time.Duration) {
	if !f.counting {
		return "", transport.Forever
	}
	untilStable := flapHoldTime - now.Sub(f.changed)
	if untilStable > 0 && now.Sub(f.logged) < flapLogInterval {
		return "", untilStable
	}
	if f.count > 0 {
		state := "ACTIVE"
		if f.down {
			state = "DOWN"
		}
		message = fmt.Sprintf("the port is flapping: it went down %d more times in %v, and is %s now", f.count, f.changed.Sub(f.logged).Round(time.Second), state)
	}
	f.count, f.logged = 0, now
	if f.counting = untilStable > 0; f.counting {
		return message, untilStable
	}
	return message, transport.Forever
}
