package conformance

import (
	"errors"

	"weft/internal/tool/nccl"
)

// queue is what NCCL calls a logical connection: operations are offered in order, and only the oldest is tested.
type queue struct {
	flow              *flow
	operations        []operation
	posted, completed int
}

// operation is one isend or irecv.
type operation struct {
	transfers []transfer
	request   nccl.Request
}

func (q *queue) offer() (moved bool, err error) {
	for q.posted < len(q.operations) && q.posted-q.completed < q.flow.window {
		next := &q.operations[q.posted]
		if next.request, err = q.flow.post(next.transfers); err != nil || !next.request.Posted() {
			return moved, q.unlessBreach(err)
		}
		q.posted++
		moved = true
	}
	return moved, nil
}

func (q *queue) testOldest() (moved bool, err error) {
	if q.completed == q.posted {
		return false, nil
	}
	oldest := q.operations[q.completed]
	var sizes []int
	if !q.flow.nullSizes {
		sizes = make([]int, len(oldest.transfers))
	}
	if done, err := oldest.request.Test(sizes); !done {
		return false, q.unlessBreach(err)
	}
	for i, size := range sizes {
		t := oldest.transfers[i]
		q.flow.r.expect(size == min(t.size, t.room) || q.flow.send != nil && size == t.size,
			"%v: test reported a size of %d", t, size)
	}
	for _, t := range oldest.transfers {
		q.flow.retire(t)
	}
	q.completed++
	return true, nil
}

// unlessBreach passes on the errors that a case may be hoping for.
func (q *queue) unlessBreach(err error) error {
	if errors.Is(err, nccl.ErrBreach) {
		q.flow.r.must(err)
	}
	return err
}

func (f *flow) post(transfers []transfer) (nccl.Request, error) {
	if f.send != nil {
		t := transfers[0]
		return f.send.Isend(nccl.Buffer{Data: t.place[:t.size], Tag: t.tag, Region: f.region})
	}
	buffers := make([]nccl.Buffer, len(transfers))
	for i, t := range transfers {
		buffers[i] = nccl.Buffer{Data: t.place[:t.room], Tag: t.tag, Region: f.region}
	}
	if f.lowLatency {
		return f.recv.IrecvLL(buffers[0])
	}
	return f.recv.Irecv(buffers...)
}

func (f *flow) retire(t transfer) {
	if f.send != nil {
		fill(t.place[:t.size], spent)
		return
	}
	size := min(t.size, t.room)
	if wrong := firstOffPattern(t.place[:size], t.seed); wrong >= 0 {
		f.r.expect(false, "%v: byte %d is %#02x, not %#02x%s",
			t, wrong, t.place[wrong], patternByte(t.seed, wrong), diagnose(t.place[wrong:size]))
	}
	f.expectBlankFrom(t, size)
	if !f.lowLatency {
		fill(t.place[:size], blank)
	}
}

func (f *flow) expectBlankFrom(t transfer, offset int) {
	stray := firstOther(t.place[offset:], blank)
	f.r.expect(stray < 0, "%v: byte %d was written, past the end", t, offset+stray)
}

func diagnose(wrong []byte) string {
	wrong = wrong[:min(len(wrong), 8)]
	switch {
	case firstOther(wrong, blank) < 0:
		return ": it never arrived"
	case firstOther(wrong, spent) < 0:
		return ": the source was read after the plugin had given it back"
	}
	return ""
}
