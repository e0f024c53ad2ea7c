package conformance

import (
	"math/rand/v2"
	"slices"
)

const (
	kib = 1 << 10
	mib = 1 << 20
	gib = 1 << 30
)

// message is one send and the receive buffer that it is to fill.
type message struct {
	size int // sent
	room int // of the receive buffer
	tag  int
	skew int // of both buffers from 128-byte alignment
}

// plan is the traffic of a link, known to both ends: one entry for each irecv, with a message for each buffer.
type plan [][]message

// sample is a little of everything, to show that a link works.
var sample = exact(8, 20*kib, 0, 300*kib, 1)

// exact plans one receive of each size, filled to the brim.
func exact(sizes ...int) plan {
	var messages plan
	for _, size := range sizes {
		messages = append(messages, []message{{size: size, room: size}})
	}
	return messages
}

func (p plan) times(count int) plan { return slices.Repeat(p, count) }

// with returns a copy in which every message has been changed.
func (p plan) with(change func(*message)) plan {
	changed := make(plan, len(p))
	for i, group := range p {
		changed[i] = slices.Clone(group)
		for j := range group {
			change(&changed[i][j])
		}
	}
	return changed
}

func (p plan) tagged(tag int) plan { return p.with(func(m *message) { m.tag = tag }) }

func (p plan) inRoom(room int) plan { return p.with(func(m *message) { m.room = room }) }

// footprint is the memory that a message takes in an arena, with a gap that shows an overrun.
func (m message) footprint() int {
	const line = 128
	return (m.skew+max(m.size, m.room)+line-1)/line*line + line
}

func (p plan) footprint() int {
	total := 0
	for _, group := range p {
		for _, m := range group {
			total += m.footprint()
		}
	}
	return total
}

// seeded gives both ranks, and every run, the same choices.
func seeded(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// randomPlan mixes group sizes, tags, alignments, slack, and sizes spread evenly over their orders of magnitude.
func randomPlan(random *rand.Rand, receives, maxRecvs, sizeBits int) plan {
	randomSize := func() int { return random.IntN(1 << random.IntN(sizeBits+1)) }
	messages := make(plan, receives)
	for i := range messages {
		for _, tag := range random.Perm(maxRecvs)[:1+random.IntN(maxRecvs)] {
			size := randomSize()
			messages[i] = append(messages[i], message{size, size + random.IntN(2)*randomSize(), tag, random.IntN(2) * random.IntN(128)})
		}
	}
	return messages
}
