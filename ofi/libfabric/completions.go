//nolint:gocritic // dupSubExpr trips on the pointer checks that cgo generates
package libfabric

/*
#cgo noescape fi_cq_read
#cgo nocallback fi_cq_read
#cgo noescape weft_fi_eq_read
#cgo nocallback weft_fi_eq_read
#include "binding.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"
)

// Flags say what kind of operation completed.
type Flags uint64

// RemoteWrite marks a peer's write that has landed.
const RemoteWrite Flags = C.FI_REMOTE_WRITE

// Completion is a struct fi_cq_data_entry, its pointers read as integers.
type Completion struct {
	Context Context
	Flags   Flags
	Length  uint64
	_       uint64
	Data    uint64
}

var _ = [1]struct{}{}[unsafe.Sizeof(Completion{})-C.sizeof_struct_fi_cq_data_entry]

// Failure is an operation that ended in an error.
type Failure struct {
	Context Context
	Flags   Flags
	// Err wraps an Errno.
	Err error
}

// CompletionQueue reports finished operations.
type CompletionQueue struct {
	cq   *C.struct_fid_cq
	keys *keyLock
	// Descriptor is readable when a Read may have work, and after a completion
	// until ClearSignal.
	Descriptor int32
}

func (d *Domain) openCompletionQueue() (CompletionQueue, error) {
	attr := C.struct_fi_cq_attr{format: C.FI_CQ_FORMAT_DATA, wait_obj: C.FI_WAIT_FD}
	var cq *C.struct_fid_cq
	if err := check("fi_cq_open", C.fi_cq_open(d.domain, &attr, &cq, nil)); err != nil {
		return CompletionQueue{}, err
	}
	d.own(&cq.fid)
	var fd C.int
	err := check("fi_control(FI_GETWAIT)", C.fi_control(&cq.fid, C.FI_GETWAIT, unsafe.Pointer(&fd)))
	return CompletionQueue{cq, d.keys, int32(fd)}, err
}

// Read makes progress and fills completions. If the next entry is a failure, it
// returns that instead.
func (q CompletionQueue) Read(completions []Completion) (int, *Failure, error) {
	q.keys.beginLookups()
	defer q.keys.endLookups()
	switch result := C.fi_cq_read(q.cq, unsafe.Pointer(&completions[0]), C.size_t(len(completions))); result {
	case -C.FI_EAGAIN:
		return 0, nil, nil
	case -C.FI_EAVAIL:
		failure, err := q.readFailure()
		return 0, failure, err
	default:
		return max(int(result), 0), nil, check("fi_cq_read", result)
	}
}

func (q CompletionQueue) readFailure() (*Failure, error) {
	var entry C.struct_weft_cq_error
	if err := check("fi_cq_readerr", C.weft_fi_cq_readerr(q.cq, &entry)); err != nil {
		return nil, err
	}
	var cause error = Errno(entry.error)
	if text := C.GoString(&entry.text[0]); text != "" && !strings.EqualFold(text, cause.Error()) {
		cause = fmt.Errorf("%w (the provider says %q)", cause, text)
	}
	return &Failure{Context(entry.context), Flags(entry.flags), cause}, nil
}

// ClearSignal clears what past completions left on the descriptor, and waits up to a
// millisecond for the next. It takes no entry. fi_trywait would be the way, but
// does nothing in 1.17.
func (q CompletionQueue) ClearSignal() {
	q.keys.beginLookups()
	defer q.keys.endLookups()
	C.fi_cq_sread(q.cq, nil, 0, nil, 1) // whatever it met, the next Read meets too
}

// EventKind says what happened to a connection.
type EventKind uint32

// Shutdown is the end of a connection. The other kinds are a request and its success.
const Shutdown EventKind = C.FI_SHUTDOWN

// Event is a change in a connection. If Err is set, only Context counts.
type Event struct {
	Kind    EventKind
	Context Context
	Err     error
	Request *Request
}

// EventQueue reports on connections.
type EventQueue struct {
	eq   *C.struct_fid_eq
	keys *keyLock
}

// Read makes progress and returns the next event, if there is one.
func (q EventQueue) Read() (event Event, found bool, err error) {
	q.keys.beginLookups()
	defer q.keys.endLookups()
	var entry C.struct_weft_cm_event
	if err := check("fi_eq_read", C.weft_fi_eq_read(q.eq, &entry)); err != nil {
		if errors.Is(err, ErrAgain) {
			err = nil
		}
		return Event{}, false, err
	}
	event = Event{Kind: EventKind(entry.kind), Context: Context(entry.context)}
	if entry.error != 0 {
		event.Err = Errno(entry.error)
	}
	if entry.request != nil {
		event.Request = &Request{info: Info{entry.request}, Data: make([]byte, entry.length)}
		for i := range event.Request.Data {
			event.Request.Data[i] = byte(entry.data[i])
		}
	}
	return event, true, nil
}
