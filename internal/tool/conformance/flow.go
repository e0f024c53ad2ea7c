package conformance

import (
	"fmt"

	"weft/internal/tool/nccl"
)

// flow is one end of a plan under way. Every message has its own place in an arena, and whatever the case:
//
//   - a source is overwritten the moment its send is done;
//   - a receive is checked for size, content and overrun the moment it is done, and then blanked;
//   - on release the whole receive arena must be blank, which shows stray and late writes.
type flow struct {
	*link
	memory *nccl.Memory // nil if the case owns the arena
	arena  []byte
	region nccl.Region
	queues []*queue // the receives, or the sends of each tag

	window     int  // most requests in flight on a queue
	nullSizes  bool // test gets no sizes
	lowLatency bool // receives carry the LL hint, and are not blanked
}

// transfer is a message with its place in the arena.
type transfer struct {
	message
	receive int // index in the plan
	seed    uint64
	place   []byte // from the buffer's start to the end of the gap after it
}

func (t transfer) String() string {
	return fmt.Sprintf("message %d (tag %d, %d bytes into %d)", t.receive, t.tag, t.size, t.room)
}

// flow prepares the plan in memory of its own, between guard pages.
func (l *link) flow(messages plan) *flow {
	memory := l.r.allocate(messages.footprint())
	f := l.flowIn(memory.Bytes(), l.register(memory.Bytes()), messages)
	f.memory = memory
	return f
}

func (r *rank) allocate(size int) *nccl.Memory {
	memory, err := nccl.AllocGuarded(size)
	r.must(err)
	return memory
}

// flowIn prepares the plan at the start of memory that the caller has registered.
func (l *link) flowIn(arena []byte, region nccl.Region, messages plan) *flow {
	f := &flow{link: l, arena: arena[:messages.footprint()], region: region, window: nccl.MaxRequests}
	if l.recv != nil {
		fill(f.arena, blank)
	}
	byTag := map[int]*queue{}
	enqueue := func(tag int, transfers ...transfer) {
		if byTag[tag] == nil {
			byTag[tag] = &queue{flow: f}
			f.queues = append(f.queues, byTag[tag])
		}
		byTag[tag].operations = append(byTag[tag].operations, operation{transfers: transfers})
	}
	for receive, group := range messages {
		var transfers []transfer
		for _, m := range group {
			l.seed++
			transfers = append(transfers, transfer{m, receive, l.seed, arena[m.skew:m.footprint()]})
			arena = arena[m.footprint():]
		}
		if l.recv != nil {
			enqueue(0, transfers...)
			continue
		}
		for _, t := range transfers {
			writePattern(t.place[:t.size], t.seed)
			enqueue(t.tag, t)
		}
	}
	return f
}

// step offers what it can and tests the oldest request of each queue.
func (f *flow) step() (moved bool, err error) {
	for _, q := range f.queues {
		offered, err := q.offer()
		if err != nil {
			return false, err
		}
		completed, err := q.testOldest()
		if err != nil {
			return false, err
		}
		moved = moved || offered || completed
	}
	return moved, nil
}

// offer posts what the plugin takes, tests nothing, and reports whether it has taken everything.
func (f *flow) offer() bool {
	all := true
	for _, q := range f.queues {
		_, err := q.offer()
		f.r.must(err)
		all = all && q.posted == len(q.operations)
	}
	return all
}

func (f *flow) count() (posted, completed, total int) {
	for _, q := range f.queues {
		posted, completed, total = posted+q.posted, completed+q.completed, total+len(q.operations)
	}
	return posted, completed, total
}

func (f *flow) begun() bool {
	_, completed, _ := f.count()
	return completed > 0
}

func (f *flow) finished() bool {
	_, completed, total := f.count()
	return completed == total
}

func (f *flow) String() string {
	kind := "receives"
	if f.send != nil {
		kind = "sends"
	}
	posted, completed, total := f.count()
	return fmt.Sprintf("%d %s (%d taken, %d done)", total, kind, posted, completed)
}

// release ends a finished flow.
func (f *flow) release() {
	if f.recv != nil && !f.lowLatency {
		stray := firstOther(f.arena, blank)
		f.r.expect(stray < 0, "byte %d of the receive memory was written after its receive was done, or outside any", stray)
	}
	if f.memory != nil {
		f.discard()
	}
}

// discard gives up the flow's own memory as an abort does, whatever is in flight.
func (f *flow) discard() {
	f.r.doing.Store("in deregMr")
	f.deregister(f.region)
	f.r.must(f.memory.Revoke())
}

// drive completes the flows.
func (r *rank) drive(flows ...*flow) { r.must(r.driveUntil(func() bool { return false }, flows...)) }

// driveUntil steps the flows until they finish, the plugin returns an error, or stop holds.
func (r *rank) driveUntil(stop func() bool, flows ...*flow) error {
	var idle backoff
	for moved := true; !stop(); idle.after(moved) {
		if moved {
			r.doing.Store(fmt.Sprint("waiting for ", flows))
		}
		moved = false
		finished := true
		for _, f := range flows {
			stepped, err := f.step()
			if err != nil {
				return err
			}
			moved, finished = moved || stepped, finished && f.finished()
		}
		if finished {
			break
		}
	}
	return nil
}
