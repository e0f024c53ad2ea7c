package harness

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"weft/internal/tool/nccl"
)

const (
	streamWindow = 8
	// Twice the window, so that a finished buffer rests and a late write shows.
	streamSlots = 2 * streamWindow
	// patternShifts is how many messages in a row have different bytes at every offset.
	patternShifts = 65521
)

var errWrongData = errors.New("wrong data")

// Progress is how far one end of a connection has come.
type Progress struct {
	Connected bool
	Done      int
	// LongestPause is the longest wait for a message since the last report.
	LongestPause time.Duration
	Failure      nccl.Result
}

// stream is one end of a connection that carries an endless series of messages.
// A source is overwritten once its send is done. A receive buffer is checked and
// blanked once done, and must still be blank at its next use.
type stream struct {
	Progress
	end *LocalEnd

	largest        int
	pattern, blank []byte
	arena          []byte
	region         nccl.Region
	requests       [streamSlots]nccl.Request
	posted         int
	lastDone       time.Time

	// A paced stream posts only up to that message, and only the largest.
	isPaced bool
	upTo    int
}

func newStream(end *LocalEnd, largest int) *stream {
	s := &stream{end: end, largest: largest, pattern: make([]byte, largest+patternShifts), blank: make([]byte, largest)}
	fillPayload(s.pattern, 0)
	return s
}

// message returns the nth payload and the size of its receive. They come in every
// kind: empty, sent at once, small but granted, and cut into pieces.
func (s *stream) message(nth int) (payload []byte, room int) {
	if s.isPaced {
		return s.pattern[nth%patternShifts:][:s.largest], s.largest
	}
	const smallRoom = 1 << 10
	chance := rand.New(rand.NewPCG(uint64(nth), 0))
	size, room := chance.IntN(smallRoom), smallRoom
	switch chance.IntN(8) {
	case 0:
		size = 0
	case 1, 2:
		size, room = 1+chance.IntN(s.largest), s.largest
	case 3:
		room = s.largest
	}
	return s.pattern[nth%patternShifts:][:size], room
}

func (s *stream) slot(nth int) []byte { return s.arena[nth%streamSlots*s.largest:][:s.largest] }

// step returns what ends the rank. The plugin's own error only ends the stream.
func (s *stream) step() (err error) {
	switch {
	case s == nil || s.Failure != 0:
	case s.Connected:
		err = s.transfer()
	default:
		err = s.connect()
	}
	if err != nil && errors.As(err, &s.Failure) {
		return nil
	}
	return err
}

func (s *stream) connect() error {
	if connected, err := s.end.Connect(); !connected || err != nil {
		return err
	}
	memory, err := nccl.AllocGuarded(streamSlots * s.largest)
	if err != nil {
		return err
	}
	s.arena, s.Connected, s.lastDone = memory.Bytes(), true, time.Now()
	s.region, err = s.end.Comm().RegMr(s.arena, nccl.PointerHost)
	return err
}

func (s *stream) transfer() error {
	for s.Done < s.posted {
		var size [1]int
		done, err := s.requests[s.Done%streamSlots].Test(size[:])
		if err != nil {
			return err
		}
		if !done {
			break
		}
		if err := s.finish(s.Done, size[0]); err != nil {
			return err
		}
		now := time.Now()
		s.Done, s.LongestPause, s.lastDone = s.Done+1, max(s.LongestPause, now.Sub(s.lastDone)), now
	}
	for s.posted < s.Done+streamWindow && (!s.isPaced || s.posted < s.upTo) {
		request, err := s.post(s.posted)
		if !request.Posted() {
			return err
		}
		s.requests[s.posted%streamSlots] = request
		s.posted++
	}
	return nil
}

func (s *stream) post(nth int) (nccl.Request, error) {
	payload, room := s.message(nth)
	slot := s.slot(nth)
	if s.end.send != nil {
		return s.end.post(nccl.Buffer{Data: slot[:copy(slot, payload)], Region: s.region})
	}
	if !bytes.Equal(slot, s.blank) {
		return nccl.Request{}, fmt.Errorf("%w: the buffer of message %d was written after its receive was done, or beyond its size", errWrongData, nth-streamSlots)
	}
	return s.end.post(nccl.Buffer{Data: slot[:room], Region: s.region})
}

func (s *stream) finish(nth, size int) error {
	payload, _ := s.message(nth)
	data := s.slot(nth)[:len(payload)]
	if s.end.recv != nil && (size != len(payload) || !bytes.Equal(data, payload)) {
		return fmt.Errorf("%w: message %d of %d bytes arrived as %d bytes that differ", errWrongData, nth, len(payload), size)
	}
	clear(data)
	return nil
}

func (s *stream) report() (p Progress) {
	if s != nil {
		p, s.LongestPause = s.Progress, 0
	}
	return p
}
