package timed

import (
	"math"
	"time"
)

const (
	packetSize = 1448
	// crowdedLoss is the share of the packets that a full queue drops.
	crowdedLoss = 0.002
)

// Link is one direction of a NIC's cable, and the queue before it.
type Link struct {
	Mbps  int
	Delay time.Duration
	// Queue is how long the full queue takes to empty.
	Queue time.Duration
	// Loss is the share of the packets that are lost. Losses are evenly spaced, so
	// that two runs have equal luck.
	Loss float64
	// Cut loses every packet.
	Cut bool
	// Carried counts the bytes that have entered the queue.
	Carried int

	busyUntil time.Duration
	lossDue   float64
	crowd     int
	crowdedAt time.Duration
}

// SetCrowd has that many other connections fill the queue from now on, and each take as much as all of ours.
func (l *Link) SetCrowd(now time.Duration, connections int) { l.crowd, l.crowdedAt = connections, now }

// crowdDelay grows as fast as time passes, and then swings between half a queue and a whole one.
func (l *Link) crowdDelay(now time.Duration) time.Duration {
	if l.crowd == 0 {
		return 0
	}
	since, period := now-l.crowdedAt, 4*l.Queue
	return min(since, l.Queue/2+(since%period-period/2).Abs()/4)
}

func (l *Link) bytesPerSecond() float64 { return float64(l.Mbps) * 1e6 / 8 / float64(1+l.crowd) }

// carry queues size bytes, and returns when the last has left.
func (l *Link) carry(now time.Duration, size int) time.Duration {
	l.busyUntil = max(l.busyUntil, now) + time.Duration(float64(size)/l.bytesPerSecond()*float64(time.Second))
	l.Carried += size
	return l.busyUntil
}

func (l *Link) loses(packets int) bool {
	if l.lossDue += float64(packets) * l.Loss; l.crowd > 0 {
		l.lossDue += float64(packets) * crowdedLoss
	}
	lost := l.lossDue >= 1
	_, l.lossDue = math.Modf(l.lossDue)
	return lost
}

// Way is the links by which packets leave one host and enter another. The zero value leads nowhere.
type Way struct{ Out, In *Link }

func (w Way) isOpen() bool { return w.In != nil && !w.Out.Cut && !w.In.Cut }

// delay leaves out what our own connections have queued.
func (w Way) delay(now time.Duration) time.Duration {
	return w.Out.Delay + w.Out.crowdDelay(now) + w.In.Delay + w.In.crowdDelay(now)
}

// latency is what a packet of no size takes.
func (w Way) latency(now time.Duration) time.Duration {
	return max(w.Out.busyUntil-now, w.In.busyUntil-now, 0) + w.delay(now)
}

func (w Way) bytesIn(span time.Duration) int {
	return int(min(w.Out.bytesPerSecond(), w.In.bytesPerSecond()) * span.Seconds())
}

// room is how much of the queue is left for our own connections.
func (w Way) room() time.Duration {
	if w.Out.crowd+w.In.crowd > 0 {
		return 0
	}
	return min(w.Out.Queue, w.In.Queue)
}

// lossWindow is how much a TCP that halves its window at each loss has in flight, by the formula of Mathis.
func (w Way) lossWindow() int {
	if loss := w.Out.Loss + w.In.Loss; loss > 0 {
		return int(packetSize * math.Sqrt(1.5/loss))
	}
	return math.MaxInt
}
