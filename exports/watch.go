package main

// #include <stdlib.h>
// #include "watch.h"
import "C"

import (
	"runtime"
	"sync/atomic"
	"unsafe"

	"weft/endpoint"
	"weft/internal/sys"
	"weft/plugin"
)

// answersInARow bounds the delay of what no sign shows, such as the failure of a flush.
const answersInARow = 255

var _ [C.WEFT_REQUEST_BITS]byte = [plugin.RequestBits]byte{}

// watch is Go's side of a struct weft_watch. It keeps alive what that points to.
type watch struct {
	shared *C.struct_weft_watch
	comm   plugin.CommID
	signs  *endpoint.Signs
	fast   *sys.FastPath
	pinner runtime.Pinner
	pinned map[unsafe.Pointer]bool
}

// watches has one for each place of a comm. Comms beyond it have every test answered by Go.
var watches [C.WEFT_WATCHED_COMMS]atomic.Pointer[watch]

func watchOf(comm plugin.CommID) *watch {
	if place := comm.Place(); place < len(watches) {
		if w := watches[place].Load(); w != nil && w.comm == comm {
			return w
		}
	}
	return nil
}

// startWatch returns the comm's watch, or nil if it can have none.
func startWatch(comm plugin.CommID) *watch {
	place := comm.Place()
	if w := watchOf(comm); w != nil || place >= len(watches) {
		return w
	}
	slot := (*unsafe.Pointer)(unsafe.Pointer(&C.weft_watches[place])) //nolint:gocritic // it sees cgo's generated code
	if atomic.LoadPointer(slot) == nil {
		atomic.StorePointer(slot, C.calloc(1, C.sizeof_struct_weft_watch))
	}
	w := &watch{shared: (*C.struct_weft_watch)(atomic.LoadPointer(slot)), comm: comm, pinned: map[unsafe.Pointer]bool{}}
	if w.shared == nil {
		return nil
	}
	watches[place].Store(w)
	atomic.StoreUint64((*uint64)(&w.shared.comm), uint64(comm))
	return w
}

// watchRequest follows a test that found the request unfinished.
func watchRequest(id plugin.RequestID) {
	found := weft.Watch(id)
	if found.Signs == nil || len(found.Signs.Lanes) > C.WEFT_WATCHED_LANES {
		pauseWatch(id.Comm())
		return
	}
	w := startWatch(id.Comm())
	if w == nil {
		return
	}
	if w.signs != found.Signs {
		w.follow(found.Signs)
	}
	number := uint16(id)
	if r := &w.shared.requests[(number^number>>C.WEFT_FOLD)%C.WEFT_WATCHED_REQUESTS]; r.name != C.weft_name(id) {
		r.name, r.pending = C.weft_name(id), pin(w, found.Pending)
	}
	w.shared.answers_left = answersInARow
}

// watchFastPath follows a test that found a request done.
func watchFastPath(comm plugin.CommID) {
	if fast := weft.FastPath(comm); fast != nil {
		if w := startWatch(comm); w != nil {
			w.fast, w.shared.fast = fast, C.uintptr_t(fast.Address)
		}
	}
}

func (w *watch) follow(signs *endpoint.Signs) {
	w.signs, w.shared.changed, w.shared.lane_count = signs, pin(w, signs.Changed), C.int(len(signs.Lanes))
	for i, lane := range signs.Lanes {
		w.shared.lanes[i] = C.struct_weft_watched_lane{pin(w, lane.Scheduled), pin(w, lane.Polled), C.uintptr_t(lane.Peek.Address)}
	}
}

// pin lets C keep the address of an atomic word of 32 bits.
func pin[Word any](w *watch, word *Word) *C.uint32_t {
	address := unsafe.Pointer(word)
	if !w.pinned[address] {
		w.pinned[address] = true
		w.pinner.Pin(address)
	}
	return (*C.uint32_t)(address)
}

// pauseWatch has Go answer the comm's next test.
func pauseWatch(comm plugin.CommID) {
	if w := watchOf(comm); w != nil {
		w.shared.answers_left = 0
	}
}

// endWatch precedes the close of a comm, after which another may take its place.
func endWatch(comm plugin.CommID) {
	if w := watchOf(comm); w != nil {
		atomic.StoreUint64((*uint64)(&w.shared.comm), 0)
		w.shared.answers_left, w.shared.changed, w.shared.fast = 0, nil, 0
		clear(w.shared.lanes[:])
		clear(w.shared.requests[:])
		watches[comm.Place()].Store(nil)
		w.pinner.Unpin()
	}
}
