package conformance

import "weft/internal/tool/nccl"

var closingCases = []Case{
	pair("sends-survive-close", "Completed sends arrive although closeSend follows at once.", sendsSurviveClose),
	pair("sends-survive-exit", "Completed sends arrive although the sender closes and exits at once.",
		func(r *rank) { sendsSurviveExit(r, (*link).close) }),
	pair("sends-survive-bare-exit", "Completed sends arrive although the sender exits with its comm open.",
		func(r *rank) { sendsSurviveExit(r, func(*link) {}) }),
	pair("receiver-closes-first", "Sends that were received complete although the receiver has closed.", receiverClosesFirst),
	pair("closed-peer", "A request that the peer's close has stranded is an error, with a warning.", closedPeer),
	pair("killed-sender", "A receiver gets an error and a warning within 2 s of its sender's death.",
		func(r *rank) { killedPeer(r, 0) }),
	pair("killed-receiver", "A sender gets an error and a warning within 2 s of its receiver's death.",
		func(r *rank) { killedPeer(r, 1) }),
	pair("killed-with-backlog", "A receiver that meets a backlog and its sender's death at once gets right data, then an error.", killedWithBacklog),
}

// The receivers below hold back until the sender has gone. They do not insist, since a plugin may
// complete no send until its receiver takes part.

func sendsSurviveClose(r *rank) {
	for _, messages := range []plan{exact(8).times(16), exact(64 * kib).times(16), exact(r.bulk(4*mib), 8)} {
		for _, postedEarly := range []bool{true, false} {
			l := r.link()
			l.carry(sample)
			f := l.flow(messages)
			if !r.sends() {
				if postedEarly {
					f.offer()
				}
				r.peer.awaitMessage(r.moments(1))
			}
			r.drive(f)
			f.release()
			l.close()
			r.peer.barrier()
		}
	}
}

func sendsSurviveExit(r *rank, beforeExit func(*link)) {
	l := r.link()
	l.carry(exact(r.bulk(4 * mib)))
	f := l.flow(exact(64*kib, 8).times(16))
	if r.sends() {
		r.drive(f)
		f.release()
		beforeExit(l)
		return
	}
	f.offer()
	r.peer.awaitMessage(r.moments(5))
	r.drive(f)
	f.release()
	l.close()
}

func receiverClosesFirst(r *rank) {
	for _, messages := range []plan{exact(8, kib), exact(8, 130*kib)} {
		l := r.link()
		f := l.flow(messages)
		if r.sends() {
			// Polling seldom lets the close overtake the last completion.
			r.must(r.driveUntil(func() bool {
				r.peer.awaitMessage(r.moments(1) / 2)
				return false
			}, f))
		}
		r.drive(f)
		f.release()
		l.close()
		r.peer.barrier()
	}
}

func closedPeer(r *rank) {
	for leavingRank := range 2 {
		l := r.link()
		l.carry(sample)
		f := l.strand(leavingRank)
		if r.id == leavingRank {
			l.close()
		} else {
			l.expectLoss(f)
		}
		r.peer.barrier()
	}
}

func killedPeer(r *rank, victim int) {
	l := r.link()
	l.carry(sample)
	f := l.strand(victim)
	if r.id == victim {
		r.die()
	}
	<-r.peer.gone
	l.expectLoss(f)
	transferToSelf(r)
}

func killedWithBacklog(r *rank) {
	l := r.link()
	l.carry(sample)
	// The last receive is never sent to.
	backlog := append(exact(8, kib, 8, 256*kib).times(7), exact(8).times(256)...)
	if !r.sends() {
		f := l.flow(append(backlog, exact(8)...))
		r.must(r.driveUntil(after(r.moments(1)), f))
		r.peer.sendInt(0)
		<-r.peer.gone
		l.expectLoss(f)
		transferToSelf(r)
		return
	}
	f := l.flow(backlog)
	r.peer.receiveInt()
	r.peer.whileStopped(func() {
		r.must(r.driveUntil(after(r.moments(2)), f))
		r.die() // and the suite resumes the receiver
	})
}

// strand has the rank that stays offer more than any plugin would buffer, for a peer that will never take it.
func (l *link) strand(leavingRank int) *flow {
	var f *flow
	if l.r.id != leavingRank {
		f = l.flow(exact(l.r.bulk(mib)).times(2 * nccl.MaxRequests))
		l.r.must(l.r.driveUntil(after(l.r.moments(1)/4), f))
	}
	l.r.peer.barrier()
	return f
}

func (l *link) expectLoss(f *flow) {
	r := l.r
	var err error
	r.promptly("noticing that the peer has gone", func() { err = r.driveUntil(func() bool { return false }, f) })
	r.expect(err != nil, "%v completed with no peer", f)
	r.expectWarning(err)
	r.promptly("deregMr and close after an error", func() {
		f.discard()
		l.close()
	})
}
