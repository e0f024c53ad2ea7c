package share

import (
	"time"

	"weft/endpoint/transport"
)

// Stopwatch measures a route whose pieces complete on delivery. The zero value is idle.
type Stopwatch struct {
	inFlight, pending int // pieces, and their bytes
	delivered, bytes  int
	last              time.Time
	busy, waited      time.Duration // waited sums over the pieces
}

// Posted counts a piece that leaves.
func (w *Stopwatch) Posted(now time.Time, size int) {
	w.advance(now)
	w.inFlight, w.pending = w.inFlight+1, w.pending+size
}

// Delivered counts a piece that has completed, as one of the mean size.
func (w *Stopwatch) Delivered(now time.Time) {
	w.advance(now)
	size := w.pending / w.inFlight
	w.inFlight, w.pending, w.delivered, w.bytes = w.inFlight-1, w.pending-size, w.delivered+1, w.bytes+size
}

func (w *Stopwatch) advance(now time.Time) {
	if w.inFlight > 0 {
		elapsed := now.Sub(w.last)
		w.busy, w.waited = w.busy+elapsed, w.waited+elapsed*time.Duration(w.inFlight)
	}
	w.last = now
}

// Take returns what has happened since the last call.
func (w *Stopwatch) Take(now time.Time) Reading {
	w.advance(now)
	// Such a piece has its grant, so it never waits for a receive to be posted.
	reading := Reading{Bytes: w.bytes, Busy: w.busy, Pending: w.pending, Awaited: w.busy > 0}
	if w.delivered > 0 {
		reading.Delay = w.waited / time.Duration(w.delivered)
	}
	*w = Stopwatch{inFlight: w.inFlight, pending: w.pending, last: now}
	return reading
}

// Socket measures a path by its transport.DeliveryMeter. The zero value has sent nothing.
type Socket struct {
	last transport.Delivery
	// The latest pieces tell whose bytes are pending.
	latest [32]piece
	count  int
}

type piece struct {
	number uint64
	size   int
}

// Posted counts a piece that leaves. The comm numbers its pieces in that order.
func (s *Socket) Posted(number uint64, size int) {
	s.latest[s.count%len(s.latest)] = piece{number, size}
	s.count++
}

// Take returns what has happened since the last call. The oldest send needs the pieces
// up to the number awaited. Unwritten of the latest are not yet all in the socket.
func (s *Socket) Take(now transport.Delivery, awaited uint64, unwritten int) Reading {
	was := s.last
	if now.Acked < was.Acked { // it has closed
		return Reading{}
	}
	s.last = now
	reading := Reading{Bytes: int(now.Acked - was.Acked), Busy: now.Busy - was.Busy, Pending: now.Pending}
	// The kernel's counts of packets wrap.
	reading.Packets, reading.Retransmits = int(uint32(now.Packets-was.Packets)), int(uint32(now.Retransmits-was.Retransmits))
	for back := 1; back <= unwritten; back++ {
		reading.Pending += s.back(back).size
	}
	if reading.Bytes > 0 {
		reading.Delay = now.RoundTrip
	}
	// A full window is the receiver's doing, unless it waits for a gap to be filled.
	var blocked time.Duration
	if reading.Retransmits == 0 {
		blocked = now.WindowLimited - was.WindowLimited
	}
	reading.Busy = max(reading.Busy-blocked, 0)
	reading.Awaited = now.Pending > 0 && blocked <= reading.Busy && s.oldestPending(reading.Pending) <= awaited
	return reading
}

func (s *Socket) back(pieces int) piece { return s.latest[(s.count-pieces)%len(s.latest)] }

// oldestPending returns zero for a piece that is too old to be known.
func (s *Socket) oldestPending(pending int) uint64 {
	for back := 1; back <= min(s.count, len(s.latest)); back++ {
		if pending -= s.back(back).size; pending <= 0 {
			return s.back(back).number
		}
	}
	return 0
}
