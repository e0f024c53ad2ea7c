package ib

import (
	"weft/endpoint/transport"
	"weft/ib/verbs"
)

// pair is a queue pair and its posted requests: what a path and a loop share.
type pair struct {
	lane   *lane
	id     transport.PathID
	raw    *verbs.Pair
	inbox  *inbox // nil if it takes shared slots
	inline int

	// Requests complete in order. Each has its number in the count as its ID.
	ring             []posted
	entered, retired uint32
	batch            []verbs.Request
	unsignaled       int // the last of those posted, for which no completion is on its way
	// fast is nil until a fast path is first tried. Its requests are not in the ring.
	fast *verbs.FastPath

	connected bool
	// lastSlot is closed when the pair takes no more shared slots. It is nil if it takes none.
	lastSlot <-chan struct{}
	worked   bool // something has completed
	ended    bool // by failure or by Close; only pieces that have landed are still reported
}

// posted is one request on the send queue.
type posted struct {
	op   transport.OpID
	last bool // of an operation that yields an event
	gpu  bool
}

// newPair makes a pair with room for depth requests, a power of two. The lane is unlocked.
func (l *lane) newPair(id transport.PathID, depth int, access verbs.Access, inline int) (*pair, error) {
	r := l.rail
	spec := verbs.PairSpec{
		Owner: uint32(id), Port: r.port.Number, PKeyIndex: r.settings.PKeyIndex, Access: access,
		Completions: l.completions, Sends: depth, Receives: ownSlots, Inline: inline,
	}
	if l.shared != nil {
		spec.Shared = l.shared.queue
	}
	raw, err := r.createPair(&spec)
	if err != nil {
		return nil, r.explainNewPair(err)
	}
	p := &pair{lane: l, id: id, raw: raw, inline: spec.Inline, ring: make([]posted, depth), batch: make([]verbs.Request, 0, verbs.Batch)}
	l.locked(func() {
		if l.pairs[raw.Number] != nil { // destroyed a moment ago, and its completions may still be queued
			l.drain()
		}
		l.pairs[raw.Number] = p
	})
	return p, nil
}

// createPair lowers spec.Inline to what the device takes. No query tells that, and providers
// refuse too much with various errors, or with none.
func (r *rail) createPair(spec *verbs.PairSpec) (*verbs.Pair, error) {
	const step = 32
	wanted := spec.Inline
	spec.Inline = max(wanted-int(r.inlineCut.Load()), 0)
	raw, err := r.device.NewPair(*spec)
	for err != nil && spec.Inline > 0 {
		spec.Inline = max(spec.Inline-step, 0)
		if raw, err = r.device.NewPair(*spec); err == nil {
			r.inlineCut.Store(int32(wanted - spec.Inline))
		}
	}
	return raw, err
}

func (p *pair) outstanding() int { return int(p.entered - p.retired) }

func (p *pair) at(number uint32) *posted { return &p.ring[number&uint32(len(p.ring)-1)] }

// hasRoom reports whether so many requests fit, leaving reserve entries of the
// completion queue unclaimed.
func (p *pair) hasRoom(requests, reserve int) bool {
	return p.outstanding()+p.fast.Outstanding()+requests <= len(p.ring) && p.lane.claimed+requests+reserve <= p.lane.entries
}

// add gathers a request, for which there is room.
func (p *pair) add(request *verbs.Request, entry posted) error {
	if len(p.batch) == verbs.Batch {
		if err := p.Submit(); err != nil {
			return err
		}
	}
	request.ID, *p.at(p.entered) = verbs.WorkID(p.entered), entry
	p.batch = append(p.batch, *request)
	p.entered++
	p.lane.claimed++
	return nil
}

// Submit posts what was gathered.
func (p *pair) Submit() error {
	batch := p.batch
	p.batch = batch[:0]
	if len(batch) == 0 || p.ended {
		return nil
	}
	p.signal(batch)
	err := p.raw.Post(batch)
	p.ended = err != nil
	return err
}

func (p *pair) complete(c *verbs.Completion) {
	l, number := p.lane, uint32(c.ID)
	switch {
	case p.ended:
	case c.Status != verbs.Success:
		p.fail(p.explain(c, p.at(number).gpu))
	case number-p.retired >= p.entered-p.retired:
		p.reportUnknown()
	default:
		p.worked = true
		for ; p.retired != number+1; p.retired++ {
			entry := p.at(p.retired)
			l.claimed--
			l.gpuWorked = l.gpuWorked || entry.gpu
			if entry.last {
				l.emit(transport.Event{Kind: transport.Completed, Path: p.id, Op: entry.op})
			}
		}
	}
}

// reportUnknown names no operation, so the engine's ledger reports the completion.
func (p *pair) reportUnknown() { p.lane.emit(transport.Event{Kind: transport.Completed, Path: p.id}) }

// fail reports the pair's first failure, and none of the flushes behind it.
func (p *pair) fail(cause error) {
	if !p.ended {
		p.ended = true
		p.lane.emit(transport.Event{Kind: transport.Down, Path: p.id, Err: cause})
	}
}

// Close is the fence, even on a lane that has failed. The lane is unlocked.
func (p *pair) Close() error {
	l := p.lane
	var mayHoldSlot bool
	l.locked(func() {
		if p.ended, mayHoldSlot = true, p.connected && p.lastSlot != nil; p.fast != nil {
			_ = p.fast.Stop() // the engine has, unless it is halted
		}
		l.drain() // ionic drops the receive completions of a pair that is stopped
	})
	// Providers discard a destroyed pair's completions, and pieces and shared slots
	// would be lost with them. Destroying is fence enough if stopping fails.
	if p.command(p.raw.ToError) == nil && mayHoldSlot {
		l.rail.lastSlots.await(p.lastSlot, l.rail.halted)
	}
	l.locked(l.drain)
	err := p.destroy()
	l.locked(func() {
		// The number may be used again, so nothing that bears it may stay queued.
		l.drain()
		p.forget(err == nil)
	})
	return err
}

// command runs one that edits the completion queue, which a provider may do without a lock.
func (p *pair) command(run func() error) (err error) {
	if !p.lane.rail.singleThreaded {
		return run()
	}
	p.lane.locked(func() { err = run() })
	return err
}

func (p *pair) destroy() error {
	err := p.command(p.raw.Close)
	if p.lane.rail.isOfReset(err) {
		return nil // the kernel has destroyed it
	}
	return err
}

func (p *pair) forget(destroyed bool) {
	if p.ended = true; p.lane.pairs[p.raw.Number] == p {
		delete(p.lane.pairs, p.raw.Number)
	}
	if p.fast != nil {
		p.fast.Close()
	}
	p.lane.claimed -= p.outstanding()
	p.lane.unsignaled -= p.unsignaled
	p.lane.rail.lastSlots.forget(p.raw.Number, p.lastSlot)
	p.lane.detachInbox(p, destroyed)
}
