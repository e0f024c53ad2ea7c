package control

import (
	"net"
	"time"
)

// pulse follows how long the peer's kernel takes to answer on one connection. That kernel
// acknowledges data and probes even for a process that is stopped, or whose window is full.
type pulse struct {
	acked   uint64
	awaited bool
	// waited is the time for which an answer has been due, in whole periods of the timer.
	waited time.Duration
}

// beat is called once a period. If an answer has come, it returns how long that took.
func (p *pulse) beat(conn *net.TCPConn) (took time.Duration, answered bool) {
	info := tcpInfo(conn)
	if info == nil {
		return 0, false // its reader is about to say so
	}
	awaited := info.Unacked > 0 || info.Probes > 0
	if p.awaited && awaited && info.Bytes_acked == p.acked {
		p.waited += timerPeriod
		return 0, false
	}
	took, answered = p.waited, p.awaited || !awaited
	if info.Bytes_acked != p.acked { // answers to a steady flow come without a gap, however late
		took, answered = max(took, time.Duration(info.Rtt)*time.Microsecond), true
	}
	*p = pulse{acked: info.Bytes_acked, awaited: awaited}
	return took, answered
}

// patience says how long a session waits for its peer's kernel. It follows the round trip
// that the session sees, queues and retransmissions included. TCP's own mean is not enough,
// as it takes no sample on an idle connection.
type patience struct {
	// least is the configured silence.
	least     time.Duration
	roundTrip time.Duration
}

// observe takes how long an answer took. The end of an outage says nothing of the round trip.
func (p *patience) observe(took time.Duration) {
	if took < p.silentAfter()+reportSilenceAfter {
		p.roundTrip = max(p.roundTrip, took)
	}
}

// relax is for a period in which all was answered. It halves the round trip in five seconds.
func (p *patience) relax() { p.roundTrip -= p.roundTrip / 30 }

// lateAfter is when another connection is dialed, which does no harm.
func (p *patience) lateAfter() time.Duration { return timerPeriod + p.roundTrip }

// silentAfter is when the outage clock starts.
func (p *patience) silentAfter() time.Duration { return p.least + 4*p.roundTrip }

// dialLimit is for a dial that can be repeated.
func (p *patience) dialLimit() time.Duration { return max(p.silentAfter(), time.Second) }
