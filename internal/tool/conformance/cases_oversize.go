package conformance

import (
	"errors"

	"weft/internal/tool/nccl"
)

var oversizeCases = []Case{
	pair("oversized-small", "A small send larger than its receive fails, or is cut, and writes nothing past the buffer.",
		func(r *rank) { oversized(r, message{size: 65, room: 64}, message{size: 8, room: 0}) }),
	pair("oversized-large", "A large send larger than its receive fails, or is cut, and writes nothing past the buffer.",
		func(r *rank) { oversized(r, message{size: mib + 1, room: mib}, message{size: mib, room: kib}) }),
}

func oversized(r *rank, messages ...message) {
	for _, m := range messages {
		for first := range 2 {
			l := r.link()
			f := l.flow(plan{{m}})
			r.checkOversized(f, r.runOversized(f, first))
			f.discard()
			l.close()
		}
	}
}

// runOversized gives one rank a head start, and returns this end's error once the receive or either end has ended.
func (r *rank) runOversized(f *flow, first int) error {
	nccl.TakeLog()
	var err error
	if r.id == first {
		err = r.driveUntil(after(r.moments(1)/2), f)
	}
	r.peer.barrier()
	if err == nil {
		err = r.driveUntil(r.peer.hasSent, f)
	}
	if err == nil && r.sends() {
		r.await("the receive to fail or complete", r.peer.hasSent)
	}
	return err
}

func (r *rank) checkOversized(f *flow, err error) {
	var own nccl.Result
	if errors.As(err, &own) {
		r.expectWarning(err)
	}
	theirs := nccl.Result(r.peer.swap(int(own)))
	if r.sends() {
		return
	}
	r.pause()
	t := f.queues[0].operations[0].transfers[0]
	f.expectBlankFrom(t, t.room)

	// NCCL relies on the cut where registrations are global. Tables before v8 do not say whether they are.
	if f.finished() {
		r.expect(r.properties.RegIsGlobal == 1 || r.net.ABI() < 8, "%v was cut, though regIsGlobal is 0", t)
		return
	}
	r.expect(r.properties.RegIsGlobal == 0, "%v was not cut, though regIsGlobal is 1", t)
	r.expect(own == nccl.InvalidUsage || theirs == nccl.InvalidUsage,
		"%v: neither end returned ncclInvalidUsage (sender %d, receiver %d)", t, int(theirs), int(own))
}
