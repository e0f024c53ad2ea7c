package shared

import "weft/endpoint/transport"

// maxAhead is far beyond any reordering: a sender runs out of credit first.
const maxAhead = 4096

// inbox puts a path's messages back in order.
type inbox struct {
	next  uint32
	early map[uint32]news
}

// deliver gives the engine a message, and any that had overtaken it. It takes
// over the slot.
func (p *path) deliver(number uint32, message []byte, holder *slot) {
	in := &p.inbox
	n := news{transport.Event{Kind: transport.Received, Message: message}, holder}
	_, repeated := in.early[number]
	switch ahead := int32(number - in.next); {
	case p.failure != nil:
	case ahead < 0 || repeated:
		p.tell(unknownCompletion, nil)
	case ahead > maxAhead:
		p.fail(breach("message %d was lost, and %d later ones have come", in.next, len(in.early)))
	case ahead > 0:
		if in.early == nil {
			in.early = map[uint32]news{}
		}
		in.early[number] = n
		return
	default:
		for more := true; more; n, more = in.early[in.next] {
			p.tell(n.event, n.slot)
			delete(in.early, in.next)
			in.next++
		}
		return
	}
	p.lane.slots.put(holder)
}

func (in *inbox) discard(to *slots) {
	for _, n := range in.early {
		to.put(n.slot)
	}
	in.early = nil
}
