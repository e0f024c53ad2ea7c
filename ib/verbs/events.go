package verbs

// #include "binding.h"
import "C"

// EventType says what an asynchronous event reports.
type EventType int

// The events that weft acts on.
const (
	PortUp                EventType = C.IBV_EVENT_PORT_ACTIVE
	PortDown              EventType = C.IBV_EVENT_PORT_ERR
	GIDChanged            EventType = C.IBV_EVENT_GID_CHANGE
	PartitionsChanged     EventType = C.IBV_EVENT_PKEY_CHANGE
	LIDChanged            EventType = C.IBV_EVENT_LID_CHANGE
	ManagerChanged        EventType = C.IBV_EVENT_SM_CHANGE
	ManagerRestarted      EventType = C.IBV_EVENT_CLIENT_REREGISTER
	PairFailed            EventType = C.IBV_EVENT_QP_FATAL
	PairBadRequest        EventType = C.IBV_EVENT_QP_REQ_ERR
	PairBadAccess         EventType = C.IBV_EVENT_QP_ACCESS_ERR
	PairTookLastSlot      EventType = C.IBV_EVENT_QP_LAST_WQE_REACHED
	CompletionQueueFailed EventType = C.IBV_EVENT_CQ_ERR
	SharedQueueFailed     EventType = C.IBV_EVENT_SRQ_ERR
	DeviceFailed          EventType = C.IBV_EVENT_DEVICE_FATAL
)

// IsFatal reports whether the event ends a queue pair, a queue or the device.
func (t EventType) IsFatal() bool {
	switch t {
	case PairFailed, PairBadRequest, PairBadAccess, CompletionQueueFailed, SharedQueueFailed, DeviceFailed:
		return true
	}
	return false
}

// Event is an asynchronous event, already acknowledged.
type Event struct {
	Type  EventType
	Port  int        // of a port's event
	Pair  PairNumber // of a queue pair's, which may be gone by now
	Owner uint32     // likewise
}

// EventDescriptor is readable while an event waits.
func (d *Device) EventDescriptor() int32 { return int32(d.context.async_fd) }

// NextEvent never waits: with no event, its error is EAGAIN.
func (d *Device) NextEvent() (Event, error) {
	var raw C.struct_weft_event
	err := check("ibv_get_async_event", C.weft_ibv_next_event(d.context, &raw))
	return Event{EventType(raw._type), int(raw.port), PairNumber(raw.pair), uint32(raw.owner)}, err
}
