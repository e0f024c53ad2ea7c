package poll

import (
	"time"

	"golang.org/x/sys/unix"
)

const (
	// workerSpin outlasts the gaps within a collective. In a virtual machine,
	// waking a thread takes as long as copying several pieces.
	workerSpin = 2 * time.Millisecond
	// roundsPerYield keeps yields, which cost as much as a poll, out of most messages' way.
	roundsPerYield = 16

	// A worker shows this often that it runs; NCCL's thread keeps reading that cache line.
	heartbeat = 5 * time.Microsecond
	// absence outlasts the copy of a piece.
	absence = 100 * time.Microsecond
)

// work polls until nothing has moved for a while.
func (l *Lane) work() {
	t := l.threads
	t.spinning.Inc()
	defer t.spinning.Dec()
	for lastMoved, round := uptime(), 1; ; round++ {
		now := uptime()
		if now-l.workedAt.Load() > heartbeat {
			l.workedAt.Store(now)
		}
		switch {
		case l.step():
			lastMoved = uptime()
		case now-lastMoved > workerSpin, int(t.spinning.Load()) > t.Workers:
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
