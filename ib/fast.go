package ib

import (
	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/sys"
)

// A fast path's sends must fit the send queue beside the requests that never complete by themselves.
var _ [pathDepth - verbs.MaxUnsignaled - 2*transport.FastDepth]struct{}

// StartFast implements transport.FastPather.
func (p *path) StartFast(spec *transport.FastSpec, state *transport.FastState) *sys.FastPath {
	l, sends := p.lane, p.spec.Dials
	isQuiet := p.outstanding() == p.unsignaled && l.delivered == len(l.events)
	if !isQuiet || p.ended || l.failure != nil || !sends && p.inline < verbs.LeastFastInline {
		return nil
	}
	if p.fast == nil {
		p.fast = p.raw.NewFastPath(l.completions, verbs.FastSpec{Sends: sends, Inline: p.inline, AdaptiveAbove: l.rail.adaptiveAbove, Engine: spec})
	}
	if p.fast == nil {
		return nil
	}
	p.fast.Forget()
	for _, b := range spec.Buffers {
		switch g := b.Region.(*region); {
		case !sends:
			p.fast.AddBuffer(b.Name, b.Bytes, g.keys.RemoteKey)
		case g.gpu && !l.gpuWorked: // the first failure there needs advice of its own
			p.fast.AddBuffer(0, nil, 0)
		default:
			p.fast.AddBuffer(b.Name, b.Bytes, g.keys.LocalKey)
		}
	}
	if l.shared == nil {
		p.fast.AddSlots(&p.inbox.slots)
	} else {
		for _, part := range l.shared.parts {
			p.fast.AddSlots(&part.slots)
		}
	}
	return p.fast.Start(spec, state, pathDepth-p.outstanding())
}

// StopFast implements transport.FastPather.
func (p *path) StopFast(state *transport.FastState) error {
	err := p.fast.Stop()
	p.fast.Read(state)
	return err
}

// completeFast takes the completion of a request that a fast path has posted.
func (p *pair) completeFast(c *verbs.Completion) {
	switch {
	case p.ended:
	case c.Status != verbs.Success:
		p.fail(p.explain(c, false))
	case c.Length == 0:
		p.reportUnknown()
	default:
		for range c.Length {
			p.lane.emit(transport.Event{Kind: transport.Confirmed, Path: p.id})
		}
	}
}
