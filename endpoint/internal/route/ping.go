package route

import "time"

// pinger asks over the control channel whether the peer's process is awake, while a
// comm waits for a route. A peer that is only stopped must cost no route its use.
type pinger struct {
	config *Config

	due, outstanding bool
	age              time.Duration // of the outstanding ping, or since its pong
	// answered says that a pong has come in the present wait.
	answered bool
	// awakeFor counts from that pong, or from the last that was late.
	awakeFor time.Duration
	// roundTrip is the last ping's. It shows a queue that the two channels share.
	roundTrip time.Duration
}

// wakeTimeout is for a peer that was stopped to work off its backlog.
func (p *pinger) wakeTimeout() time.Duration { return p.config.SilenceTimeout / 2 }

func (p *pinger) isLate() bool { return p.outstanding && p.age > p.wakeTimeout()+2*p.roundTrip }

// wait passes time, and reports whether the peer may have been awake in it.
func (p *pinger) wait(elapsed time.Duration) (awake bool) {
	p.age += elapsed
	// A long round trip may have been a stop, so it is measured again at once.
	if !p.outstanding && (!p.answered || p.roundTrip > p.wakeTimeout() || p.age >= p.config.SilenceTimeout) {
		p.due, p.outstanding, p.age = true, true, 0
	}
	if p.isLate() {
		p.answered, p.awakeFor = false, 0
		return false
	}
	if p.answered {
		p.awakeFor += elapsed
	}
	return true
}

// rest follows the end of a wait.
func (p *pinger) rest() { p.answered, p.awakeFor, p.roundTrip = false, 0, 0 }

// TakePing reports whether to ping the peer now.
func (r *Router) TakePing() (due bool) {
	due, r.pinger.due = r.pinger.due, false
	return due
}

// Pong takes the peer's answer to a ping.
func (r *Router) Pong() {
	if p := &r.pinger; p.outstanding {
		p.outstanding, p.answered, p.roundTrip, p.age = false, true, r.config.believable(p.age), 0
	}
}
