package shared

import "weft/endpoint/transport"

// maxAhead is far beyond any reordering: a sender runs out of credit first.
const maxAhead = 4096

// inbox puts a path's messages back in order.
type inbox struct {
	next  uint32
	early map[uint32]pendingEvent
}

// deliver gives the engine a message, and any that had overtaken it. It takes
// over the slot.
func (p *path) deliver(number uint32, message []byte, buffer *slot) {
	in := &p.inbox
	n := pendingEvent{transport.Event{Kind: transport.Received, Message: message}, buffer}
	_, repeated := in.early[number]
	switch ahead := int32(number - in.next); {
	case p.failure != nil:
	case ahead < 0 || repeated:
		p.emit(unknownCompletion, nil)
	case ahead > maxAhead:
		p.fail(protocolError("message %d was lost, and %d later ones have come", in.next, len(in.early)))
	case ahead > 0:
		if in.early == nil {
			in.early = map[uint32]pendingEvent{}
		}
		in.early[number] = n
		return
	default:
		for more := true; more; n, more = in.early[in.next] {
			p.emit(n.event, n.slot)
			delete(in.early, in.next)
			in.next++
		}
		return
	}
	buffer.Release()
}

func (in *inbox) discard() {
	for _, n := range in.early {
		n.slot.Release()
	}
	in.early = nil
}
