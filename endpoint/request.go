package endpoint

import (
	"slices"

	"weft/endpoint/internal/flow"
	"weft/internal/fault"
)

// MaxGroup is the most buffers in one receive.
const MaxGroup = flow.MaxGroup

// Request names an unfinished send, receive or flush within its comm.
type Request uint16

// NoRequest means that nothing was taken, and the call is to be made again.
const NoRequest Request = 0

// requests lends out a comm's request records. It has no lock, because the data
// calls of one comm never overlap. While a fast path runs, it belongs to whoever stops that.
type requests[T any] struct {
	records []*T
	lent    []bool
	free    []Request
}

func (t *requests[T]) take(limit int) (Request, *T) {
	if len(t.free) == 0 {
		if len(t.records) == limit {
			return NoRequest, nil
		}
		t.grow()
	}
	last := len(t.free) - 1
	id := t.free[last]
	t.free, t.lent[id-1] = t.free[:last], true
	return id, t.records[id-1]
}

func (t *requests[T]) grow() {
	t.records, t.lent = append(t.records, new(T)), append(t.lent, false)
	t.free = append(t.free, Request(len(t.records)))
}

// takeNumber takes a record that is free.
func (t *requests[T]) takeNumber(id Request) *T {
	for len(t.records) < int(id) {
		t.grow()
	}
	i := slices.Index(t.free, id)
	t.free, t.lent[id-1] = slices.Delete(t.free, i, i+1), true
	return t.records[id-1]
}

func (t *requests[T]) isIdle() bool { return len(t.free) == len(t.records) }

func (t *requests[T]) get(id Request) (*T, error) {
	if id == NoRequest || int(id) > len(t.lent) || !t.lent[id-1] {
		return nil, fault.Internal.Errorf("a request was tested that is unknown or was done before")
	}
	return t.records[id-1], nil
}

func (t *requests[T]) put(id Request) {
	t.lent[id-1] = false
	t.free = append(t.free, id)
}
