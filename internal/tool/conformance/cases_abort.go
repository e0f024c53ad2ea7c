package conformance

import "bytes"

var abortCases = []Case{
	pair("abort-receiver", "With receives in flight, nothing touches their memory once deregMr has returned.", abortReceiver),
	pair("abort-sender", "With sends in flight, nothing reads their memory once deregMr has returned.", abortSender),
	pair("abort-with-stopped-peer", "deregMr and close discard untested requests without waiting for the peer.", abortWithStoppedPeer),
}

// eachAbort runs small and large traffic, to be aborted once before the peer has begun and once in mid-transfer.
func eachAbort(r *rank, run func(f *flow, midTransfer bool)) {
	for _, messages := range []plan{exact(32 * kib).times(64), exact(r.bulk(4 * mib)).times(8)} {
		for _, midTransfer := range []bool{false, true} {
			l := r.link()
			l.carry(sample)
			f := l.flow(messages)
			r.peer.barrier()
			run(f, midTransfer)
		}
	}
	r.link().finish()
}

// abort ends the flow as NCCL does. A kernel or NIC that meets unmapped memory crashes nothing, so the memory
// first stays mapped for a moment, full of the marker.
func (f *flow) abort(midTransfer bool, marker byte) {
	r := f.r
	f.offer()
	if midTransfer {
		r.must(r.driveUntil(f.begun, f))
		r.await("the plugin to take another request", func() bool {
			f.offer()
			posted, completed, _ := f.count()
			return posted > completed
		})
	}
	r.doing.Store("in deregMr")
	f.deregister(f.region)
	// Backwards, to get ahead of a transfer that is still going on.
	for end := len(f.arena); end > 0; end -= 64 * kib {
		fill(f.arena[max(end-64*kib, 0):end], marker)
	}
	if !midTransfer {
		r.peer.sendInt(0)
	}
	r.pause()
	late := firstOther(f.arena, marker)
	r.expect(late < 0, "byte %d of the memory was written after deregMr", late)
	r.must(f.memory.Revoke())
	f.close()
	r.peer.sendInt(0)
}

// survivePeerAbort drives the other end, which may get errors but no wrong data.
func (f *flow) survivePeerAbort(midTransfer bool) {
	r := f.r
	if !midTransfer {
		r.peer.receiveInt()
	}
	_ = r.driveUntil(r.peer.hasSent, f)
	r.peer.receiveInt()
	if f.recv != nil {
		late := bytes.Index(f.arena, bytes.Repeat([]byte{spent}, 16))
		r.expect(late < 0, "byte %d of the receive memory got what the sender wrote after deregMr", late)
	}
	f.discard()
	f.close()
}

func abortReceiver(r *rank) {
	eachAbort(r, func(f *flow, midTransfer bool) {
		if r.sends() {
			f.survivePeerAbort(midTransfer)
		} else {
			f.abort(midTransfer, blank)
		}
	})
}

func abortSender(r *rank) {
	eachAbort(r, func(f *flow, midTransfer bool) {
		if r.sends() {
			f.abort(midTransfer, spent)
		} else {
			f.survivePeerAbort(midTransfer)
		}
	})
}

func abortWithStoppedPeer(r *rank) {
	for abortingRank := range 2 {
		l := r.link()
		l.carry(sample)
		f := l.flow(exact(64*kib, r.bulk(2*mib)).times(8))
		if r.id != abortingRank {
			f.offer()
		}
		r.peer.barrier()
		abort := func() {
			r.promptly("deregMr with requests in flight", f.discard)
			r.promptly("close with requests in flight", l.close)
		}
		if r.id == abortingRank {
			r.peer.whileStopped(func() {
				r.must(r.driveUntil(after(r.moments(1)), f))
				abort()
			})
		}
		r.peer.barrier()
		if r.id != abortingRank {
			abort()
		}
	}
}
