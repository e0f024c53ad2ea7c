package bench

import (
	"fmt"
	"os"
)

// signalSize is the size of the messages that start and end a batch.
const signalSize = 8

// traffic is one rank's part in one batch. The socket and the plugins run this same code on the same buffers.
type traffic struct {
	transport transport
	batch
	rank                int
	out, in             payload
	signalOut, signalIn []byte
}

// memoryFor allows for a page of signals, and for the slots of a stream or the two of a round trip.
func memoryFor(b batch) int { return os.Getpagesize() + max(b.slots(), 2)*stride(b.Size) }

func newTraffic(through transport, rank int, b batch, memory []byte) *traffic {
	signals, slots := memory[:os.Getpagesize()], memory[os.Getpagesize():]
	t := &traffic{transport: through, batch: b, rank: rank}
	t.signalOut, t.signalIn = signals[:signalSize], signals[len(signals)/2:][:signalSize]
	switch {
	case !b.Stream:
		t.out, t.in = newPayload(b, rank, slots), newPayload(b, 1-rank, slots[stride(b.Size):])
	case rank == 0:
		t.out = newPayload(b, 0, slots)
	default:
		t.in = newPayload(b, 0, slots)
	}
	return t
}

func (t *traffic) run() (reply, error) {
	t.out.fill()
	t.in.spoil()
	if err := t.signal(0); err != nil {
		return reply{}, err
	}
	if err := t.signal(1); err != nil {
		return reply{}, err
	}
	watch := startWatch()
	if err := t.timedPart(); err != nil {
		return reply{}, err
	}
	took := watch.read()
	return took, t.in.verify(t.Count)
}

func (t *traffic) timedPart() error {
	if !t.Stream {
		return t.roundTrips()
	}
	stream := t.streamOut
	if t.rank == 1 {
		stream = t.streamIn
	}
	if err := stream(); err != nil {
		return err
	}
	// A finished send may still lie in a buffer: only the receiver knows when the stream is over.
	return t.signal(1)
}

// roundTrips posts each receive just after the send that it answers, while that is on its way.
func (t *traffic) roundTrips() error {
	s := steps{transport: t.transport}
	if t.rank == 1 {
		s.receive(t.in.slot(0))
		s.awaitMessage(&t.in, 0)
	}
	for n := 0; n < t.Count && s.err == nil; n++ {
		s.send(t.out.stamped(n))
		next := n + t.rank
		if next == t.Count {
			s.awaitSent()
			break
		}
		s.receive(t.in.slot(next))
		s.awaitSent()
		s.awaitMessage(&t.in, next)
	}
	return s.err
}

func (t *traffic) streamOut() error {
	return t.keepInFlight(
		func(n int) (bool, error) { return t.transport.send(t.out.stamped(n)) },
		func(int) (bool, error) { return t.transport.sent() })
}

func (t *traffic) streamIn() error {
	return t.keepInFlight(
		func(n int) (bool, error) { return t.transport.receive(t.in.slot(n)) },
		func(n int) (bool, error) {
			done, size, err := t.transport.received()
			if !done {
				return false, err
			}
			return true, t.in.checkArrival(n, size)
		})
}

func (t *traffic) keepInFlight(offer, poll func(message int) (bool, error)) error {
	for posted, finished := 0, 0; finished < t.Count; {
		if posted < min(t.Count, finished+inFlight) {
			taken, err := offer(posted)
			if err != nil {
				return err
			}
			if taken {
				posted++
				continue
			}
		}
		if finished < posted {
			done, err := poll(finished)
			if err != nil {
				return err
			}
			if done {
				finished++
			}
		}
	}
	return nil
}

func (t *traffic) signal(from int) error {
	s := steps{transport: t.transport}
	if t.rank == from {
		s.send(t.signalOut)
		s.awaitSent()
		return s.err
	}
	s.receive(t.signalIn)
	if size := s.awaitReceived(); s.err == nil && size != signalSize {
		return fmt.Errorf("%w: a message of %d bytes arrived as %d", errWrongData, signalSize, size)
	}
	return s.err
}

// steps spins on a transport's calls. After a failure, the rest do nothing.
type steps struct {
	transport transport
	err       error
}

func (s *steps) send(data []byte) {
	for taken := false; !taken && s.err == nil; {
		taken, s.err = s.transport.send(data)
	}
}

func (s *steps) receive(data []byte) {
	for taken := false; !taken && s.err == nil; {
		taken, s.err = s.transport.receive(data)
	}
}

func (s *steps) awaitSent() {
	for done := false; !done && s.err == nil; {
		done, s.err = s.transport.sent()
	}
}

func (s *steps) awaitReceived() (size int) {
	for done := false; !done && s.err == nil; {
		done, size, s.err = s.transport.received()
	}
	return size
}

func (s *steps) awaitMessage(in *payload, message int) {
	if size := s.awaitReceived(); s.err == nil {
		s.err = in.checkArrival(message, size)
	}
}
