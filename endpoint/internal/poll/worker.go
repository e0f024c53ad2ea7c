package poll

// A sleeping worker takes as long to wake as to copy several pieces, and a spinning
// one takes a core. So a worker spins through a gap in its work only if its last
// gaps were short.

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// longSpin outlasts the gaps within a run of collectives that wait for each message.
	longSpin = 300 * time.Microsecond
	// shortSpin outlasts those within one message.
	shortSpin = 20 * time.Microsecond
	// roundsPerYield keeps yields, which cost as much as a poll, out of most messages' way.
	roundsPerYield = 16
	// maxLongGaps is how many long gaps in a row end the spinning.
	maxLongGaps = 2

	// A worker shows this often that it runs; NCCL's thread keeps reading that cache line.
	heartbeat = 5 * time.Microsecond
	// absence outlasts the copy of a piece.
	absence = 100 * time.Microsecond
)

// spinner decides how long a worker spins. Times are uptimes.
type spinner struct {
	lastWork time.Duration
	longGaps int
}

// worked takes a step that moved something.
func (s *spinner) worked(start, end time.Duration) {
	if gap := start - s.lastWork; gap > longSpin {
		s.longGaps = min(s.longGaps+1, maxLongGaps)
	} else if gap > shortSpin {
		s.longGaps = 0
	}
	s.lastWork = end
}

func (s *spinner) shouldSleep(now time.Duration) bool {
	if s.longGaps == maxLongGaps {
		return now-s.lastWork > shortSpin
	}
	return now-s.lastWork > longSpin
}

// work polls until spinning no longer pays.
func (l *Lane) work(spin *spinner) {
	t := l.threads
	t.spinning.Inc()
	defer t.spinning.Dec()
	// Waking counts as work, as a caller may have done what woke the worker.
	spin.worked(uptime(), uptime())
	for round := 1; ; round++ {
		now := uptime()
		if now-l.workedAt.Load() > heartbeat {
			l.workedAt.Store(now)
		}
		switch {
		case l.step():
			spin.worked(now, uptime())
		case spin.shouldSleep(now), int(t.spinning.Load()) > t.Workers:
			// Each rail has its own workers, but they share the rank's cores.
			return
		case round%roundsPerYield == 0:
			// Another thread may be waiting for this core.
			_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
		}
	}
}

func (l *Lane) workerIsActive() bool { return l.HasWorker() && uptime()-l.workedAt.Load() < absence }

var loaded = time.Now()

// uptime reads one clock, where time.Now reads two.
func uptime() time.Duration { return time.Since(loaded) }
