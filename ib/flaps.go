package ib

import (
	"fmt"
	"time"

	"weft/endpoint/transport"
)

const (
	// flapCalm is how long a port must hold its state to end a run of flaps.
	flapCalm = 3 * time.Second
	// flapReportEvery is how often a run that does not end is counted out.
	flapReportEvery = time.Minute
)

// flaps words a port's changes: a line for going down, a line for coming back,
// and a count for those that follow closely.
type flaps struct {
	down          bool
	changed, told time.Time
	counting      bool
	count         int // times that it went down, untold
}

// change returns what to say, if anything.
func (f *flaps) change(up bool, now time.Time, link string) (news string) {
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
	f.counting, f.told = true, now
	return fmt.Sprintf("the port is ACTIVE again, after %v", lasted.Round(100*time.Millisecond))
}

// tend returns a count that is due, and when to call again.
func (f *flaps) tend(now time.Time) (news string, wait time.Duration) {
	if !f.counting {
		return "", transport.Forever
	}
	untilCalm := flapCalm - now.Sub(f.changed)
	if untilCalm > 0 && now.Sub(f.told) < flapReportEvery {
		return "", untilCalm
	}
	if f.count > 0 {
		state := "ACTIVE"
		if f.down {
			state = "DOWN"
		}
		news = fmt.Sprintf("the port is flapping: it went down %d more times in %v, and is %s now", f.count, f.changed.Sub(f.told).Round(time.Second), state)
	}
	f.count, f.told = 0, now
	if f.counting = untilCalm > 0; f.counting {
		return news, untilCalm
	}
	return news, transport.Forever
}
