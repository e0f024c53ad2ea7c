package ib

// A completion stands for all requests before it, so few need to ask for one.

import "weft/ib/verbs"

// signal marks the requests of a batch that ask for a completion.
func (p *pair) signal(batch []verbs.Request) {
	l, tail := p.lane, len(batch)
	// An operation may wait for a later one's completion, if the NIC still has as much to
	// do after that. These are the bytes until that completion, and beyond it.
	var until, beyond int
	for i := len(batch) - 1; i >= 0; i-- {
		if isLast := tail == len(batch); p.at(uint32(batch[i].ID)).last && (isLast || until > max(verbs.ShortWait, beyond)) {
			batch[i].Flags |= verbs.Signaled
			tail, until, beyond = min(tail, len(batch)-1-i), 0, beyond+until
		}
		until += int(batch[i].Length)
	}
	if tail == len(batch) {
		tail += p.unsignaled
	}
	// An idle pair keeps its claim on the completion queue, for the day that it is flushed.
	if l.unsignaled -= p.unsignaled; tail >= verbs.MaxUnsignaled || l.unsignaled+tail > l.entries/8 {
		batch[len(batch)-1].Flags |= verbs.Signaled
		tail = 0
	}
	p.unsignaled, l.unsignaled = tail, l.unsignaled+tail
}
