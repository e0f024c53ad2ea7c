package conformance

var progressCases = []Case{
	pair("untested-requests-advance", "Requests advance while only another one is tested or offered.", untestedRequestsAdvance),
	pair("idle-comm", "Once one end has completed its requests, the other completes with no more calls there.", idleComm),
	pair("stopped-peer", "No data call waits for a stopped peer or fails because of it, and traffic resumes with it.", stoppedPeer),
}

func untestedRequestsAdvance(r *rank) {
	l := r.link()
	untested, tested := l.flow(exact(r.bulk(2*mib), 8).times(4)), l.flow(exact(r.bulk(2*mib)).tagged(r.otherTag()))
	if r.sends() {
		r.await("the plugin to take 8 sends", untested.offer)
		// A single tag is a single queue, whose oldest request is the one that NCCL tests.
		if r.otherTag() != 0 {
			r.drive(tested)
		}
	}
	r.drive(untested)
	r.drive(tested)
	untested.release()
	tested.release()
	l.close()
}

// idleComm lets each end lag in turn, so that the other finishes as early as it can, and then falls silent.
func idleComm(r *rank) {
	l := r.link()
	for _, messages := range []plan{exact(8), exact(64 * kib).times(32), exact(r.bulk(8 * mib))} {
		for slowRank := range 2 {
			f := l.flow(messages)
			f.offer()
			if r.id == slowRank {
				r.pause()
			}
			r.drive(f)
			r.peer.barrier()
			f.release()
		}
	}
	l.close()
}

func stoppedPeer(r *rank) {
	l := r.link()
	for awake := range 2 {
		f := l.flow(exact(64*kib, r.bulk(2*mib)).times(8))
		f.offer()
		r.peer.barrier()
		if r.id == awake {
			r.peer.whileStopped(func() {
				over := after(r.moments(3))
				r.await("a moment", func() bool {
					r.promptly("a data call with the peer stopped", func() {
						_, err := f.step()
						r.must(err)
					})
					return over()
				})
			})
		}
		r.peer.barrier()
		r.drive(f)
		f.release()
	}
	l.close()
}
