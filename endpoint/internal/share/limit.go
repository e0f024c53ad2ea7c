package share

// A route's limit falls while the route keeps the fastest waiting, and otherwise
// rises, faster with each good round. A route that has cost more time than it has
// saved rests. Its next trial starts with a sliver, which bounds what that can cost.

import "time"

const (
	// sliver is one piece in what NCCL keeps under way.
	sliver = 1.0 / 64
	// In one round a limit changes by these factors at most.
	steepestFall, steepestRise = 0.25, 2
	// margin keeps a limit below the measured speed, so that no queue builds.
	margin = 0.9
	// A rise that only tries for more grows from firstRise with each good round. Past
	// boldRise, the route has outdone the speed at which it last lagged.
	firstRise, riseGrowth, boldRise = 0.003, 1.4, 0.2

	// A balance counts only lately saved time. Unless the route has been found slow, no
	// round, such as one in which the peer was stopped, can exhaust it alone.
	mostSaved, mostLostInRound = 250 * time.Millisecond, 150 * time.Millisecond
	// A route rests at this debt, and one on trial at the second.
	mostDebt, mostTrialDebt = 350 * time.Millisecond, 40 * time.Millisecond

	// A route that has not been found slow has a short rest. Any other is long enough to make
	// the last trial's cost small, and doubles with each trial that fails.
	shortRest, usualRest, longestRest = time.Second / 2, 4 * time.Second, 15 * time.Second
	restPerCost                       = 30
)

type limit struct {
	value float64
	rise  float64
	// ceiling is what the route could take when it last lagged.
	ceiling float64
	// doubted says that a Full route lagged in the last round.
	doubted bool
	// balance is the time that the route has saved the comms, less what it has cost them.
	balance   time.Duration
	onTrial   bool
	restUntil time.Time
	lastRest  time.Duration
}

// wake starts a trial once the rest is over.
func (l *limit) wake(now time.Time) {
	if l.value == 0 && !now.Before(l.restUntil) {
		*l = limit{value: sliver, rise: steepestRise, onTrial: true, lastRest: l.lastRest}
	}
}

func (l *limit) adjust(now time.Time, c comparison, slow bool) {
	if l.value == 0 {
		return
	}
	l.balance = min(l.balance+scale(c.best.span, c.share), mostSaved)
	if c.lag == 0 {
		l.raise(c, slow)
		return
	}
	lost := scale(c.own.span, 1-1/c.lag)
	if slow {
		l.balance -= lost
	} else {
		l.balance -= min(lost, mostLostInRound)
	}
	switch useless := l.value <= sliver || l.balance < -mostDebt || l.onTrial && l.balance < -mostTrialDebt; {
	case slow && l.onTrial && useless:
		l.rest(now, min(max(restPerCost*lost, 2*l.lastRest, usualRest), longestRest))
	case slow && (useless || c.speed < 2*sliver):
		l.rest(now, usualRest)
	case useless:
		l.rest(now, shortRest)
	case l.value == Full && !l.doubted && c.speed > steepestFall:
		l.doubted = true
	default:
		l.lower(c)
	}
}

func (l *limit) rest(now time.Time, length time.Duration) {
	*l = limit{restUntil: now.Add(length), lastRest: length}
}

func (l *limit) lower(c comparison) {
	target := margin * c.speed
	if c.byDelay {
		target = min(c.share, l.value) * max(1/c.lag, 0.6)
	}
	l.value = max(min(target, margin*l.value), steepestFall*l.value, sliver)
	l.ceiling, l.rise, l.doubted = target, firstRise, false
}

func (l *limit) raise(c comparison, slow bool) {
	// Idle time shows room for more. But a slow route that has idled may pass a burst quickly.
	room := margin * c.speed
	if slow && l.rise < boldRise {
		room = min(room, l.ceiling)
	}
	l.value = min(max(room, l.value*(1+min(l.rise, blindRise(c)))), steepestRise*l.value, Full)
	l.rise, l.doubted = min(riseGrowth*l.rise, steepestRise), false
	l.onTrial = l.onTrial && l.value < Full
}

// blindRise bounds a rise that the measured speed does not call for.
func blindRise(c comparison) float64 {
	if c.own.awaited > 0 {
		return boldRise
	}
	return 1
}
