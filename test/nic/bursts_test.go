package nic

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/inprocess"
)

const (
	// mostAtOnce is NCCL's limit for a comm's receives.
	mostAtOnce = 32
	// scribble is in every buffer that no request has.
	scribble = 0xDD
)

// bursts is seeded traffic of one tag. Each end finishes all of its requests now and then, as NCCL
// does between two collectives, and tests them in any order.
type bursts struct {
	t       *testing.T
	random  *rand.Rand
	largest int
	content []byte // each message is a part of it

	sender, receiver burstEnd
}

type burstEnd struct {
	post    func(nccl.Buffer) (nccl.Request, error)
	memory  nccl.Buffer
	open    []burstRequest
	next    int // sequence
	inBurst int // how many more it will post
}

type burstRequest struct {
	nccl.Request
	seq  int
	data []byte
}

func newBursts(t *testing.T, l inprocess.Link, seed uint64, largest int) *bursts {
	m := l.NewMessage(mostAtOnce * largest)
	b := &bursts{t: t, random: rand.New(rand.NewPCG(seed, 0)), largest: largest, content: make([]byte, 2*largest)}
	b.sender = burstEnd{post: l.Send.Isend, memory: m.Source}
	b.receiver = burstEnd{post: func(to nccl.Buffer) (nccl.Request, error) { return l.Recv.Irecv(to) }, memory: m.Destination}
	inprocess.Fill(b.content)
	overwrite(m.Destination.Data)
	return b
}

func overwrite(data []byte) { copy(data, bytes.Repeat([]byte{scribble}, len(data))) }

// message returns a sequence's payload, and the room that its receive has. Both may be nothing.
func (b *bursts) message(seq int) (payload []byte, room int) {
	random := rand.New(rand.NewPCG(uint64(seq), 1))
	size := random.IntN(1 + []int{0, b.largest / 64, b.largest}[random.IntN(3)])
	return b.content[seq%b.largest:][:size], size + random.IntN(2)*random.IntN(1+b.largest-size)
}

// carry returns when so many more messages have arrived intact.
func (b *bursts) carry(messages int) {
	b.t.Helper()
	goal := max(b.sender.next, b.receiver.next) + messages
	b.run(goal, func() bool {
		return min(b.sender.next, b.receiver.next) == goal && len(b.sender.open)+len(b.receiver.open) == 0
	})
}

// begin leaves requests unfinished at both ends.
func (b *bursts) begin() {
	b.t.Helper()
	b.run(1<<30, func() bool { return min(len(b.sender.open), len(b.receiver.open)) > 1 })
}

func (b *bursts) run(goal int, done func() bool) {
	b.t.Helper()
	for moved := time.Now(); !done(); {
		if end := []*burstEnd{&b.sender, &b.receiver}[b.random.IntN(2)]; b.post(end, goal) || b.test(end) {
			moved = time.Now()
		} else if idle := time.Since(moved); idle > time.Millisecond {
			require.Less(b.t, idle, inprocess.Timeout, "the traffic hangs")
			time.Sleep(100 * time.Microsecond)
		}
	}
}

func (b *bursts) post(e *burstEnd, goal int) (posted bool) {
	if e.inBurst == 0 && len(e.open) == 0 {
		e.inBurst = 1 + b.random.IntN([]int{2, stepsInFlight, mostAtOnce}[b.random.IntN(3)])
	}
	if e.inBurst == 0 || e.next == goal || b.random.IntN(4) == 0 {
		return false
	}
	payload, size := b.message(e.next)
	buffer := e.memory
	buffer.Data = buffer.Data[e.next%mostAtOnce*b.largest:][:size]
	if e == &b.sender {
		buffer.Data = buffer.Data[:copy(buffer.Data, payload)]
	}
	request, err := e.post(buffer)
	require.NoError(b.t, err)
	require.True(b.t, request.Posted())
	e.open, e.next, e.inBurst = append(e.open, burstRequest{request, e.next, buffer.Data}), e.next+1, e.inBurst-1
	return true
}

func (b *bursts) test(e *burstEnd) (done bool) {
	if len(e.open) == 0 {
		return false
	}
	i, size := b.random.IntN(len(e.open)), []int{-1}
	done, err := e.open[i].Test(size)
	if require.NoError(b.t, err); done {
		r := e.open[i]
		payload, _ := b.message(r.seq)
		rest := r.data[len(payload):]
		isRight := size[0] == len(payload) && bytes.HasPrefix(r.data, payload) && bytes.Count(rest, []byte{scribble}) == len(rest)
		require.True(b.t, isRight, "message %d, of %d bytes, is wrong, and reported as %d", r.seq, len(payload), size[0])
		overwrite(r.data)
		e.open = slices.Delete(e.open, i, i+1)
	}
	return done
}
