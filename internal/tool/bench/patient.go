package bench

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// spinTime is longer than a fast link takes for all the messages in flight.
	spinTime     = 100 * time.Microsecond
	longestSleep = 8 * time.Millisecond
	// A poll that takes longer than emptyPoll has done work or has lost its core, and so has a sleep that overruns by more than timerSlack.
	emptyPoll, timerSlack = 20 * time.Microsecond, 100 * time.Microsecond
)

var errStalled = errors.New("the link stalled")

// patient sleeps while a transport has nothing, so that a slow link costs no core, and gives up on one that stays silent.
// Its pace shows a process that is short of CPU.
type patient struct {
	transport
	patience time.Duration

	lastPoll, lastDone, lastEven, deadline time.Time
	// lastWait is how long the last message took.
	lastWait time.Duration
	pace
	streak, largeArrivals int
}

// pace says how an end has spent its time.
type pace struct {
	waited time.Duration
	// behind is the time after which it found half of its messages done at once, so that the link may have stood idle.
	behind time.Duration
}

// begin starts a phase, which must end within limit.
func (p *patient) begin(limit time.Duration) {
	now := time.Now()
	p.lastPoll, p.lastDone, p.lastEven, p.deadline = now, now, now, now.Add(limit)
}

func (p *patient) send(data []byte) (bool, error) { return p.offered(p.transport.send(data)) }

func (p *patient) receive(data []byte) (bool, error) { return p.offered(p.transport.receive(data)) }

func (p *patient) offered(taken bool, err error) (bool, error) {
	if taken || err != nil {
		return taken, err
	}
	return false, p.polled(false)
}

func (p *patient) sent() (bool, error) {
	done, err := p.transport.sent()
	if err == nil {
		err = p.polled(done)
	}
	return done && err == nil, err
}

func (p *patient) received() (bool, int, error) {
	done, size, err := p.transport.received()
	if err == nil {
		err = p.polled(done)
	}
	if done && size >= leastStreamSize {
		p.largeArrivals++
	}
	return done && err == nil, size, err
}

func (p *patient) polled(done bool) error {
	now := time.Now()
	p.waited += min(now.Sub(p.lastPoll), emptyPoll)
	if p.lastPoll = now; done {
		p.lastDone, p.lastWait = now, now.Sub(p.lastDone)
		p.streak++
	} else {
		p.lastEven, p.streak = now, 0
	}
	if p.streak >= inFlight/2 {
		p.behind += now.Sub(p.lastEven)
		p.lastEven = now
	}
	switch silence := now.Sub(p.lastDone); {
	case silence > p.patience:
		return fmt.Errorf("%w: nothing arrived for %v", errStalled, p.patience)
	case now.After(p.deadline):
		return fmt.Errorf("%w: it carries next to nothing", errStalled)
	case !done && max(silence, p.lastWait/2) > spinTime:
		sleep := min(max(silence/2, p.lastWait/4), longestSleep)
		_ = unix.Nanosleep(new(unix.NsecToTimespec(sleep.Nanoseconds())), nil) // waking early does no harm
		p.lastPoll = time.Now()
		p.waited += min(p.lastPoll.Sub(now), sleep+timerSlack)
	}
	return nil
}
