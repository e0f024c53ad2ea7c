package plugin

import (
	"weft/endpoint"
	"weft/internal/fault"
	"weft/plugin/internal/handles"
)

// NCCL keeps these where it expects pointers. Zero is its NULL.
type (
	// ListenerID names a listen comm.
	ListenerID = handles.ID[endpoint.Listener]
	// BufferID names a memory registration.
	BufferID = handles.ID[endpoint.Buffer]
	// CommID names a send or receive comm: a table's ID, then one bit for which.
	CommID uint64
	// RequestID names a request: its comm's ID, then its number there.
	RequestID uint64
)

const receives CommID = 1

// RequestBits is the width of a request's number.
const RequestBits = 16

// Place numbers the open comms from zero. A closed comm's is used again.
func (c CommID) Place() int { return int(c % (2 * handles.Capacity)) }

// Comm returns the request's comm.
func (r RequestID) Comm() CommID { return CommID(r >> RequestBits) }

func senderID(id handles.ID[endpoint.SendComm]) CommID   { return CommID(id) << 1 }
func receiverID(id handles.ID[endpoint.RecvComm]) CommID { return CommID(id)<<1 | receives }

func (c CommID) sender() handles.ID[endpoint.SendComm] {
	if c&receives != 0 {
		return 0
	}
	return handles.ID[endpoint.SendComm](c >> 1)
}

func (c CommID) receiver() handles.ID[endpoint.RecvComm] {
	if c&receives == 0 {
		return 0
	}
	return handles.ID[endpoint.RecvComm](c >> 1)
}

func (c CommID) request(r endpoint.Request) RequestID {
	if r == endpoint.NoRequest {
		return 0
	}
	return RequestID(c)<<RequestBits | RequestID(r)
}

func (r RequestID) split() (CommID, endpoint.Request) {
	return r.Comm(), endpoint.Request(r)
}

func unknown(what string) error {
	return fault.Internal.Errorf("called with a %s that is unknown or closed", what)
}
