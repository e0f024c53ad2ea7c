package conformance

import "slices"

// With maxRecvs 1, NCCL uses one tag a comm, and so do these cases.
var tagCases = []Case{
	pair("grouped-receives", "Each buffer of a group of maxRecvs is filled by the send with its tag, in any order.", groupedReceives),
	pair("tags-in-any-order", "Single receives are matched by tag, whatever order the tags are offered in.", tagsInAnyOrder),
	pair("no-tag-starvation", "Sends whose receives are not posted do not hold up those of another tag.", noTagStarvation),
}

// fullGroup is a receive of maxRecvs buffers.
func (r *rank) fullGroup(size int) []message {
	group := make([]message, r.maxRecvs)
	for tag := range group {
		group[tag] = message{size: size, room: size, tag: tag}
	}
	return group
}

// otherTag differs from tag 0 wherever NCCL may use two.
func (r *rank) otherTag() int { return r.maxRecvs - 1 }

// carryShuffled repeats the plan with the tags offered in a new order each time.
func (r *rank) carryShuffled(messages plan) {
	l := r.link()
	random := seeded(2)
	for range r.repeats(8) {
		f := l.flow(messages)
		random.Shuffle(len(f.queues), func(i, j int) { f.queues[i], f.queues[j] = f.queues[j], f.queues[i] })
		r.drive(f)
		f.release()
	}
	l.close()
}

func groupedReceives(r *rank) {
	mixed := plan{r.fullGroup(256 * kib)}.with(func(m *message) { m.size = m.tag * m.tag * 5 * kib })
	backwards := r.fullGroup(100)
	slices.Reverse(backwards)
	// Tags are rank numbers, so they need be neither small nor dense.
	groups := plan{r.fullGroup(8), mixed[0], backwards, r.fullGroup(130 * kib)}
	r.carryShuffled(groups.with(func(m *message) { m.tag = m.tag*65536 + 3 }))
}

func tagsInAnyOrder(r *rank) {
	var messages plan
	for _, size := range []int{64, 130 * kib, 64} {
		for tag := range r.maxRecvs {
			messages = append(messages, exact(size).tagged(tag)...)
		}
	}
	r.carryShuffled(messages)
}

func noTagStarvation(r *rank) {
	l := r.link()
	for _, backlog := range []plan{exact(8).times(2000), exact(64 * kib).times(r.repeats(200)), exact(256 * kib).times(r.repeats(40))} {
		urgent, flood := l.flow(sample.tagged(r.otherTag())), l.flow(backlog)
		floods := r.sends() && r.otherTag() != 0
		if floods {
			r.must(r.driveUntil(after(r.moments(1)), flood))
		}
		r.peer.barrier()
		// With the urgent receives posted, the flood is the first to be offered.
		if !r.sends() {
			urgent.offer()
		}
		r.peer.barrier()
		if floods {
			r.drive(flood, urgent)
		} else {
			r.drive(urgent)
		}
		r.drive(flood)
		urgent.release()
		flood.release()
	}
	l.close()
}
