package timed

// A pipe cuts its bytes into bursts, and keeps a window of them in flight. A lost burst is
// sent again when a later one shows the gap, or else after a timeout that doubles.

import (
	"cmp"
	"slices"
	"time"
)

const (
	// burstTime keeps a slow link's acknowledgements coming, and a fast link's events few.
	burstTime                   = 4 * time.Millisecond
	shortestBurst, longestBurst = 2 * packetSize, 256 << 10

	// These are Linux's.
	leastBuffer, mostBuffer = 128 << 10, 4 << 20
	firstTimeout            = time.Second
	leastTimeout            = 200 * time.Millisecond
	longestTimeout          = 2 * time.Minute

	// These are NCCL's settings for a queue pair.
	rdmaTimeout = 4096 << 20 * time.Nanosecond
	rdmaRetries = 7
)

// Pipe is one direction of a reliable connection. Set its fields before the first Write.
type Pipe struct {
	Clock       *Clock
	There, Back Way
	// GiveUp makes it an RDMA queue pair, and is called when the retries run out. Without it, it is TCP.
	GiveUp func()

	// Offsets in the stream.
	written, sent, acked int
	// The writes that have yet to be taken, to arrive, and to be acknowledged.
	untaken, unarrived, unacked []mark

	flight           []*burst // those that the receiver cannot read yet
	lastWindow       int
	sendDue, stalled bool
	closed           bool

	leastTrip, meanTrip, deviation time.Duration
	retransmits                    int
	busy, busySince                time.Duration
}

// Write is some bytes, and what to call as they go. Each function may be nil.
type Write struct {
	Size int
	// Taken says that a socket's buffer has them all.
	Taken, Arrived, Acked func()
}

type mark struct {
	end int
	do  func()
}

type burst struct {
	end, size     int
	sentAt        time.Duration
	tries         int
	timeouts      int
	lost, arrived bool
}

// Write queues w. It calls none of its functions before it returns.
func (p *Pipe) Write(w Write) {
	p.busy, p.busySince = p.Busy(), p.Clock.Now()
	p.written += w.Size
	add := func(marks *[]mark, do func()) {
		if do != nil {
			*marks = append(*marks, mark{p.written, do})
		}
	}
	add(&p.untaken, w.Taken)
	add(&p.unarrived, w.Arrived)
	add(&p.unacked, w.Acked)
	p.sendAfter(0)
	p.Clock.After(0, p.take)
}

// Close stops sending. What is on the wire still arrives.
func (p *Pipe) Close() { p.closed = true }

// Acked counts the bytes that have been acknowledged.
func (p *Pipe) Acked() int { return p.acked }

// Pending counts the bytes that have not.
func (p *Pipe) Pending() int { return p.written - p.acked }

// Busy is the time in which some were pending.
func (p *Pipe) Busy() time.Duration {
	if p.Pending() == 0 {
		return p.busy
	}
	return p.busy + p.Clock.Now() - p.busySince
}

// Packets is about how many have been sent.
func (p *Pipe) Packets() int { return p.sent/packetSize + p.retransmits }

// MeanRoundTrip includes the queues.
func (p *Pipe) MeanRoundTrip() time.Duration { return p.meanTrip }

// Retransmits counts the bursts that were sent again.
func (p *Pipe) Retransmits() int { return p.retransmits }

// RoundTrips returns the least, and the mean plus four deviations.
func (p *Pipe) RoundTrips() (least, late time.Duration) {
	return p.leastTrip, p.meanTrip + 4*p.deviation
}

func reach(marks *[]mark, offset int) {
	for len(*marks) > 0 && (*marks)[0].end <= offset {
		do := (*marks)[0].do
		*marks = (*marks)[1:]
		do()
	}
}

func (p *Pipe) isRDMA() bool { return p.GiveUp != nil }

// window fills the way and its queue, unless loss or the socket's buffer forbids.
func (p *Pipe) window() int {
	if p.isRDMA() {
		return mostBuffer
	}
	if now := p.Clock.Now(); p.There.isOpen() && p.Back.isOpen() {
		full := p.There.bytesIn(p.There.delay(now) + p.Back.latency(now) + p.There.room() + 2*burstTime)
		p.lastWindow = min(full, p.There.lossWindow(), mostBuffer)
	}
	return max(p.lastWindow, 2*shortestBurst)
}

// take fills the socket's buffer, which Linux sizes by the window.
func (p *Pipe) take() { reach(&p.untaken, p.acked+min(max(2*p.window(), leastBuffer), mostBuffer)) }

func (p *Pipe) sendAfter(delay time.Duration) {
	if !p.sendDue && p.sent < p.written {
		p.sendDue = true
		p.Clock.After(delay, p.send)
	}
}

func (p *Pipe) send() {
	p.sendDue = false
	window := p.window()
	if p.closed || p.stalled || p.sent-p.acked >= window {
		return
	}
	size := min(p.written-p.sent, longestBurst, window/4)
	if p.There.isOpen() {
		size = min(size, max(p.There.bytesIn(burstTime), shortestBurst))
	}
	// A write is not held up by the next.
	if i, _ := slices.BinarySearchFunc(p.unarrived, p.sent+1, func(m mark, end int) int { return m.end - end }); i < len(p.unarrived) {
		size = min(size, p.unarrived[i].end-p.sent)
	}
	p.sent += size
	b := &burst{end: p.sent, size: size}
	p.flight = append(p.flight, b)
	wait := p.transmit(b)
	if !p.isRDMA() && p.There.isOpen() { // a NIC takes its queue pairs in turn, and queues nothing
		wait -= p.There.room()
	}
	p.sendAfter(wait)
}

// transmit returns how long the burst waits for the wire and is on it.
func (p *Pipe) transmit(b *burst) time.Duration {
	now := p.Clock.Now()
	b.tries, b.sentAt, b.lost = b.tries+1, now, false
	if !p.There.isOpen() {
		p.lose(b)
		return 0
	}
	wait := max(p.There.Out.carry(now, b.size), p.There.In.carry(now, b.size)) - now
	packets := (b.size + packetSize - 1) / packetSize
	lostOut, lostIn := p.There.Out.loses(packets), p.There.In.loses(packets)
	p.Clock.After(wait+p.There.delay(now), func() {
		switch {
		case !p.There.isOpen():
			p.lose(b)
		case !lostOut && !lostIn:
			p.arrive(b)
		default:
			b.size = min(b.size, packetSize)
			if p.lose(b); packets > 1 { // the rest of the burst shows the gap
				p.showGaps(len(p.flight))
			}
		}
	})
	return wait
}

func (p *Pipe) timeout(earlier int) time.Duration {
	switch {
	case p.isRDMA():
		return rdmaTimeout
	case p.meanTrip == 0:
		return min(firstTimeout<<earlier, longestTimeout)
	}
	return min((p.meanTrip+max(4*p.deviation, leastTimeout))<<min(earlier, 10), longestTimeout)
}

func (p *Pipe) lose(b *burst) {
	b.lost, p.stalled = true, !p.There.isOpen()
	tries := b.tries
	p.Clock.After(b.sentAt+p.timeout(b.timeouts)-p.Clock.Now(), func() {
		if b.lost && b.tries == tries && p.mayRetry(b.timeouts) {
			b.timeouts++
			p.resend(b)
		}
	})
}

func (p *Pipe) mayRetry(earlier int) bool {
	if p.isRDMA() && earlier == rdmaRetries && !p.closed {
		p.closed = true
		p.GiveUp()
	}
	return !p.closed
}

func (p *Pipe) resend(b *burst) {
	if !p.closed {
		p.retransmits++
		p.transmit(b)
	}
}

// showGaps has the sender hear of the lost bursts among the first in flight.
func (p *Pipe) showGaps(first int) {
	for _, b := range p.flight[:first] {
		if b.lost && p.Back.isOpen() {
			b.lost = false
			p.Clock.After(p.Back.latency(p.Clock.Now()), func() { p.resend(b) })
		}
	}
}

func (p *Pipe) arrive(b *burst) {
	b.arrived, p.stalled = true, false
	if b != p.flight[0] {
		p.showGaps(slices.Index(p.flight, b))
		return
	}
	var end int
	for len(p.flight) > 0 && p.flight[0].arrived {
		end, p.flight = p.flight[0].end, p.flight[1:]
	}
	p.acknowledge(b, end, 0)
	reach(&p.unarrived, end)
}

// acknowledge tries again whenever the sender would have.
func (p *Pipe) acknowledge(b *burst, end, earlier int) {
	switch {
	case p.acked >= end:
	case p.Back.isOpen() && p.There.isOpen():
		p.Clock.After(p.Back.latency(p.Clock.Now()), func() {
			if b.tries == 1 && earlier == 0 {
				p.measure(p.Clock.Now() - b.sentAt)
			}
			p.busy, p.busySince = p.Busy(), p.Clock.Now()
			p.acked = max(p.acked, end)
			reach(&p.unacked, p.acked)
			p.take()
			p.sendAfter(0)
		})
	case p.mayRetry(earlier):
		p.Clock.After(p.timeout(earlier), func() { p.acknowledge(b, end, earlier+1) })
	}
}

// measure follows RFC 6298.
func (p *Pipe) measure(trip time.Duration) {
	if p.meanTrip == 0 {
		p.meanTrip, p.deviation = trip, trip/2
	}
	p.leastTrip = min(cmp.Or(p.leastTrip, trip), trip)
	p.deviation += ((trip - p.meanTrip).Abs() - p.deviation) / 4
	p.meanTrip += (trip - p.meanTrip) / 8
}
