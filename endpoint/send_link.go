package endpoint

// On a long link, or behind a long queue, a socket has more in flight than NCCL's window
// or the credit for small sends allows.

import (
	"cmp"
	"slices"
	"time"

	"weft/endpoint/transport"
	"weft/internal/wire"
)

const (
	// longLink is a round trip at which the credit allows less than one socket can move.
	longLink = time.Millisecond
	// longQueue is a round trip at which a socket moves so little that copies cost nothing.
	longQueue = 20 * time.Millisecond
	// unratedMbps stands for a speed that is not known.
	unratedMbps = 10_000
)

// busiestLocked returns a path that carries the present traffic, so that its round trip is fresh.
func (s *SendComm) busiestLocked() *path {
	if first := slices.IndexFunc(s.paths, s.carriesLocked); first >= 0 && s.flow.IsWriting() {
		return s.paths[first]
	}
	return s.primary
}

// fitLinkLocked follows a path's round trip, up and down. The path has delivered that many bytes in the last slow period.
func (s *SendComm) fitLinkLocked(stats transport.PathStats, delivered int) {
	ratedBytes := func(span time.Duration) int {
		return cmp.Or(s.router.SpeedMbps(), unratedMbps) * int(span.Microseconds()) / 8
	}
	// Credit comes back in batches, so only half of it counts.
	mayFill := func(roundTrip time.Duration) bool {
		return roundTrip >= longLink && ratedBytes(roundTrip) > wire.Window/2
	}
	roundTrip, outrun := stats.RoundTrip, mayFill(stats.RoundTrip)
	if stats.LateRoundTrip > longQueue {
		// Others may fill the queue, so only what this path delivers shows its share.
		roundTrip = stats.LateRoundTrip
		inFlight := min(ratedBytes(roundTrip), int(float64(delivered)*roundTrip.Seconds()/lengths[slow].Seconds()))
		outrun = outrun || s.bulk.outrunsCredit || inFlight > wire.Window*3/4
	}
	s.flow.SetLinkSize(s.device.bytesIn(roundTrip))
	// A busy peer acknowledges late too, and then most comms would open sockets for nothing.
	needsSocket := mayFill(stats.RoundTrip) || mayFill(roundTrip) && s.flow.UsesCredit()
	if s.bulk.outrunsCredit = outrun; needsSocket && s.bulk.streams && s.flow.Streams() && s.bulk.want() {
		s.armLocked(fast)
	}
	s.allowOutrunLocked()
}

// allowOutrunLocked waits for a bulk path, as a send that had to would stall the comm for some round trips.
func (s *SendComm) allowOutrunLocked() {
	s.flow.OutrunCredit(s.bulk.outrunsCredit && slices.ContainsFunc(s.paths, s.carriesLocked))
}
