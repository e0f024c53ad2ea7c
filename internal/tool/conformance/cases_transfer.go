package conformance

import (
	"slices"

	"weft/internal/config"
	"weft/internal/protocol"
	"weft/internal/sys/cenv"
	"weft/internal/tool/nccl"
)

var transferCases = []Case{
	pair("every-size", "Messages at and around each power of two arrive intact, with their sizes.", everySize),
	pair("posting-order", "Sends pair with receives in posting order, however their sizes alternate.", postingOrder),
	pair("send-before-receive", "A send offered long before its receive is refused or queued, and not failed.", sendBeforeReceive),
	pair("short-sends", "A send smaller than its receive writes nothing past its length.", shortSends),
	pair("empty-messages", "Empty sends and empty receives consume one match and complete with size 0.", emptyMessages),
	pair("null-sizes", "test accepts NULL for sizes.", nullSizes),
	pair("request-capacity", "A comm takes 32 receives, or 32 x maxRecvs sends, before any is tested.", requestCapacity),
	pair("source-reusable", "The source may be overwritten as soon as its send is done.", sourceReusable),
	pair("no-write-after-done", "Nothing is written to a buffer after its receive is done.", noWriteAfterDone),
	pair("ll-units", "While an LL message lands, each aligned 8 bytes appear whole, and nothing else appears, unless NCCL_PROTO rules LL out.", llUnits),
	pair("gigabyte", "A message of 1 GiB arrives intact.", gigabyte),
	pair("random-traffic", "Seeded random sizes, tags, groups and alignments, both ways on several comms, arrive intact.", randomTraffic),
}

// carryOnce is the whole of a case that only needs its plan to arrive.
func (r *rank) carryOnce(messages plan) {
	l := r.link()
	l.carry(messages)
	l.close()
}

func everySize(r *rank) {
	var sizes []int
	for size := 2; size <= r.bulk(8*mib); size *= 2 {
		sizes = append(sizes, size-1, size, size+1)
	}
	r.carryOnce(exact(sizes...))
}

func postingOrder(r *rank) {
	// With equal room everywhere, a message that overtakes another fits in its place, and only its content tells.
	room := r.bulk(512 * kib)
	r.carryOnce(exact(room, 8, 8, 100*kib, 4*kib, room-1, 0, 64*kib).inRoom(room).times(r.repeats(8)))
}

func sendBeforeReceive(r *rank) {
	l := r.link()
	for _, messages := range []plan{exact(8, 32*kib).times(r.repeats(300)), exact(r.bulk(mib), 8).times(4)} {
		f := l.flow(messages)
		if r.sends() {
			r.must(r.driveUntil(after(r.moments(3)), f))
		}
		r.peer.barrier()
		r.drive(f)
		f.release()
	}
	l.close()
}

func shortSends(r *rank) {
	r.carryOnce(slices.Concat(
		exact(1, 7, 8, 9, 127).inRoom(128),
		exact(1, 13, 4*kib+1, 64*kib-1).inRoom(64*kib),
		exact(1, 8, 64*kib, 64*kib+1, 200*kib+3, r.bulk(2*mib)-1).inRoom(r.bulk(2*mib))))
}

func emptyMessages(r *rank) {
	r.carryOnce(slices.Concat(
		exact(0, 0, 5, 0), exact(0, 5, 0).inRoom(kib), exact(0, 256*kib, 0).inRoom(256*kib), exact(0).times(200), exact(5)))
}

func nullSizes(r *rank) {
	l := r.link()
	f := l.flow(slices.Concat(sample, plan{r.fullGroup(kib)}))
	f.nullSizes = true
	r.drive(f)
	f.release()
	l.close()
}

func requestCapacity(r *rank) {
	l := r.link()
	for _, size := range []int{8, 64 * kib, 80 * kib} {
		f := l.flow(plan{r.fullGroup(size)}.times(nccl.MaxRequests))
		if r.sends() {
			r.peer.barrier()
			r.await("the plugin to take 32 x maxRecvs sends", f.offer)
		} else {
			r.await("the plugin to take 32 receives", f.offer)
			r.peer.barrier()
		}
		r.drive(f)
		f.release()
	}
	l.close()
}

// sourceReusable has the receiver lag, so that a send reported done early is overwritten before it is read.
func sourceReusable(r *rank) {
	l := r.link()
	var flows []*flow
	for _, size := range []int{kib, 64 * kib, r.bulk(2 * mib)} {
		flows = append(flows, l.flow(exact(size).times(16)))
	}
	for _, f := range flows {
		if !r.sends() {
			f.offer()
			r.pause()
		}
		r.drive(f)
	}
	for _, f := range flows {
		f.release()
	}
	l.close()
}

func noWriteAfterDone(r *rank) {
	l := r.link()
	watched := l.flow(exact(8, 64*kib, r.bulk(4*mib), 100*kib).times(2))
	r.drive(watched)
	l.carry(sample)
	r.peer.barrier()
	r.pause()
	watched.release()
	l.close()
}

func llUnits(r *rank) {
	if proto, _ := cenv.Lookup(config.EnvProto); protocol.RulesOut(proto, protocol.LL) {
		return // a plugin sets that where its network tears words
	}
	l := r.link()
	for range r.repeats(20) {
		f := l.flow(exact(16, 4*kib, 64*kib, 24*kib+8).inRoom(64 * kib).times(2))
		f.lowLatency = true
		if r.sends() {
			r.peer.barrier()
			r.drive(f)
		} else {
			receives := slices.Clone(f.queues[0].operations)
			inThreads(func() { r.drive(f) }, func() {
				r.peer.barrier()
				for _, receive := range receives {
					r.watchLanding(receive.transfers[0])
				}
			})
		}
		f.release()
	}
	l.close()
}

// watchLanding does as the GPU: it spins on each word in turn, and takes the first value that appears.
func (r *rank) watchLanding(t transfer) {
	const blankWord, spinsPerYield = blank * 0x0101010101010101, 4096
	var idle backoff
	for offset, spins := 0, 1; offset < t.size; spins++ {
		switch word := nccl.LoadWord(t.place, offset); {
		case word == patternWord(t.seed, offset):
			offset += 8
			idle.after(true)
		case word != blankWord:
			r.expect(false, "%v: the 8 bytes at %d were seen as %#016x on their way to %#016x",
				t, offset, word, patternWord(t.seed, offset))
		case spins%spinsPerYield == 0:
			idle.after(false)
		}
	}
}

func gigabyte(r *rank) { r.carryOnce(exact(r.bulk(gib))) }

func randomTraffic(r *rank) {
	links := []*link{r.linkFrom(0), r.linkFrom(1), r.linkFrom(0), r.linkFrom(1)}
	random := seeded(1)
	for range r.repeats(6) {
		var flows []*flow
		for _, l := range links {
			f := l.flow(randomPlan(random, r.repeats(60), r.maxRecvs, 19))
			f.window = 1 + random.IntN(nccl.MaxRequests)
			flows = append(flows, f)
		}
		r.drive(flows...)
		for _, f := range flows {
			f.release()
		}
	}
	for _, l := range links {
		l.close()
	}
}
