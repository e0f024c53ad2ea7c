package bench

// queue holds the unfinished operations of one direction, oldest first, without allocating.
type queue[T any] struct {
	items          [inFlight]T
	pushed, popped uint
}

func (q *queue[T]) push(item T) {
	q.items[q.pushed%inFlight] = item
	q.pushed++
}

func (q *queue[T]) oldest() *T { return &q.items[q.popped%inFlight] }

func (q *queue[T]) pop() { q.popped++ }

func (q *queue[T]) empty() bool { return q.pushed == q.popped }
