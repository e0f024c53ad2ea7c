package ib

// A completion stands for all requests before it, so few need to ask for one.

import "weft/ib/verbs"

const (
	// shortWait is how many more bytes an operation's event may wait for. They take 5 us at 400 Gb/s.
	shortWait = 256 << 10
	// keepsBusy is how many operations keep the NIC at work while the caller posts more.
	keepsBusy = 2
	// maxUnsignaled bounds a run of requests for which nobody waits, as they fill the send queue.
	maxUnsignaled = pathDepth / 2
)

// signal marks the requests of a batch that ask for a completion.
func (p *pair) signal(batch []verbs.Request) {
	l, tail := p.lane, len(batch)
	// Of the operations that follow the one at hand: how many there are, and how many
	// of them, and of their bytes, come before the next completion.
	var following, between, bytes int
	for i := len(batch) - 1; i >= 0; i-- {
		request := &batch[i]
		if p.at(uint32(request.ID)).last {
			if mayWait := bytes <= shortWait || between == 1 && following > keepsBusy; following == 0 || !mayWait {
				request.Flags |= verbs.Signaled
				tail, between, bytes = min(tail, len(batch)-1-i), 0, 0
			}
			following, between = following+1, between+1
		}
		bytes += int(request.Length)
	}
	if following == 0 {
		tail += p.unsignaled
	}
	// An idle pair keeps its claim on the completion queue, for the day that it is flushed.
	if l.unsignaled -= p.unsignaled; tail >= maxUnsignaled || l.unsignaled+tail > l.entries/8 {
		batch[len(batch)-1].Flags |= verbs.Signaled
		tail = 0
	}
	p.unsignaled, l.unsignaled = tail, l.unsignaled+tail
}
