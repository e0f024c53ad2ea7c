package conformance

import "go.uber.org/atomic"

var threadCases = []Case{
	pair("many-threads", "Many threads drive their own comms on one device at once.", manyThreads),
	pair("register-under-traffic", "regMr and deregMr on a comm are safe while another thread makes data calls on it.", registerUnderTraffic),
	pair("connect-under-traffic", "Connections are made, used and closed while another thread carries traffic.", connectUnderTraffic),
}

func manyThreads(r *rank) {
	var jobs []func()
	for thread := range maxThreads {
		l := r.linkFrom(thread % 2)
		jobs = append(jobs, func() {
			random := seeded(uint64(thread))
			for range 4 {
				l.carry(randomPlan(random, r.repeats(32), r.maxRecvs, 19))
			}
			l.close()
		})
	}
	inThreads(jobs...)
}

// underTraffic repeats the work on one thread for as long as another streams over the link, on either rank.
func (l *link) underTraffic(work func(round int)) {
	r := l.r
	messages := exact(8, 64*kib, r.bulk(512*kib), 4*kib).times(4)
	arena := r.allocate(messages.footprint()).Bytes()
	region := l.register(arena)
	var ended atomic.Int32
	inThreads(func() {
		for range r.repeats(40) {
			l.carryIn(arena, region, messages)
		}
		ended.Store(1)
	}, func() {
		for round, endedRanks := 0, 0; round < 4 || endedRanks < 2; round++ {
			work(round)
			own := int(ended.Load())
			endedRanks = own + r.peer.swap(own)
		}
	})
	l.deregister(region)
	l.close()
}

func registerUnderTraffic(r *rank) {
	l := r.link()
	pool := r.allocate(256 * kib).Bytes()
	l.underTraffic(func(round int) {
		for i := range 16 {
			whole, part := l.register(pool), l.register(pool[(round+i)%64*kib:][:100*kib])
			l.deregister(whole)
			l.deregister(part)
		}
	})
}

func connectUnderTraffic(r *rank) {
	r.link().underTraffic(func(round int) { r.linkFrom(round % 2).finish() })
}
