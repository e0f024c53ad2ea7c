package flow

import (
	"iter"

	"weft/internal/wire"
)

// queue is a ring that grows, and so allocates nothing once it is warm. The
// zero value is empty.
type queue[T any] struct {
	items       []T // its length is a power of two
	head, count int
}

func (q *queue[T]) len() int { return q.count }

// at returns the i-th oldest item in place.
func (q *queue[T]) at(i int) *T { return &q.items[(q.head+i)&(len(q.items)-1)] }

func (q *queue[T]) push(item T) { *q.extend() = item }

// extend adds a zero item, for the caller to fill in place.
func (q *queue[T]) extend() *T {
	if q.count == len(q.items) {
		grown := make([]T, max(2*q.count, 4))
		for i := range q.count {
			grown[i] = *q.at(i)
		}
		q.items, q.head = grown, 0
	}
	q.count++
	return q.at(q.count - 1)
}

func (q *queue[T]) remove(i int) T {
	item := *q.at(i)
	q.drop(i)
	return item
}

// drop takes out the i-th oldest item. It is quick near the head, where
// matches nearly always are.
func (q *queue[T]) drop(i int) {
	for ; i > 0; i-- {
		*q.at(i) = *q.at(i - 1)
	}
	var zero T
	*q.at(0) = zero
	q.head, q.count = (q.head+1)&(len(q.items)-1), q.count-1
}

func (q *queue[T]) pop() T { return q.remove(0) }

func (q *queue[T]) clear() {
	clear(q.items)
	q.count = 0
}

func (q *queue[T]) all() iter.Seq[T] {
	return func(yield func(T) bool) {
		for i := range q.count {
			if !yield(*q.at(i)) {
				return
			}
		}
	}
}

// keyed is an item that waits for its match.
type keyed[T any] struct {
	key   wire.Key
	value T
}

// matchQueue holds items in posting order and finds them by key.
type matchQueue[T any] struct{ queue[keyed[T]] }

func (q *matchQueue[T]) add(key wire.Key, value T) {
	item := q.extend()
	item.key, item.value = key, value
}

// find returns the position of key, or -1.
func (q *matchQueue[T]) find(key wire.Key) int {
	for i := range q.count {
		if q.at(i).key == key {
			return i
		}
	}
	return -1
}

func (q *matchQueue[T]) take(key wire.Key) (value T, found bool) {
	if i := q.find(key); i >= 0 {
		value, found = q.at(i).value, true
		q.drop(i)
	}
	return value, found
}
