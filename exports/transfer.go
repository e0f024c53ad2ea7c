package main

// #include "abi.h"
import "C"

import (
	"unsafe"

	"weft/endpoint"
	"weft/internal/fault"
	"weft/plugin"
)

//export weftSend
func weftSend(comm C.weft_name, data unsafe.Pointer, size C.size_t, tag C.int, buffer C.weft_name, request *C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	panicOnFault()
	*request = 0
	bytes, err := bytesAt(data, int64(size))
	if err != nil {
		return resultOf(err)
	}
	id, err := weft.Send(plugin.CommID(comm), bytes, int32(tag), plugin.BufferID(buffer))
	*request = C.weft_name(id)
	return resultOf(err)
}

// group is a receive's buffers, as C's arrays give them.
type group struct {
	postings [plugin.MaxGroup]endpoint.Posting
	count    int
}

func (g *group) read(count C.int, data *unsafe.Pointer, sizes *C.size_t, tags *C.int, buffers *C.weft_name) error {
	if count < 1 || count > plugin.MaxGroup {
		return fault.Internal.Errorf("a receive of %d buffers; 1 to %d are allowed", int(count), plugin.MaxGroup)
	}
	g.count = int(count)
	for i := range count {
		bytes, err := bytesAt(unsafe.Slice(data, count)[i], int64(unsafe.Slice(sizes, count)[i]))
		if err != nil {
			return err
		}
		g.postings[i] = weft.Posting(bytes, int32(unsafe.Slice(tags, count)[i]), plugin.BufferID(unsafe.Slice(buffers, count)[i]))
	}
	return nil
}

//export weftReceive
func weftReceive(comm C.weft_name, count C.int, data *unsafe.Pointer, sizes *C.size_t, tags *C.int,
	buffers, request *C.weft_name,
) (result C.weft_result) {
	defer recoverPanic(&result)
	panicOnFault()
	*request = 0
	var g group
	if err := g.read(count, data, sizes, tags, buffers); err != nil {
		return resultOf(err)
	}
	id, err := weft.Receive(plugin.CommID(comm), g.postings[:g.count])
	*request = C.weft_name(id)
	return resultOf(err)
}

//export weftFlush
func weftFlush(comm C.weft_name, count C.int, data *unsafe.Pointer, sizes *C.size_t, buffers, request *C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	*request = 0
	var g group
	var noTags [plugin.MaxGroup]C.int
	if err := g.read(count, data, sizes, &noTags[0], buffers); err != nil {
		return resultOf(err)
	}
	id, err := weft.Flush(plugin.CommID(comm), g.postings[:g.count])
	return storeID(request, id, err)
}

//export weftTest
func weftTest(request C.weft_name, done, sizes *C.int) (result C.weft_result) {
	defer recoverPanic(&result)
	panicOnFault()
	*done = 0
	var moved [plugin.MaxGroup]int32
	count, isDone, err := weft.Test(plugin.RequestID(request), &moved)
	switch {
	case err != nil:
		pauseWatch(plugin.RequestID(request).Comm())
	case isDone:
		*done = 1
		if sizes != nil {
			copy(unsafe.Slice((*int32)(sizes), count), moved[:])
		}
		if weft.HasWatches() {
			watchFastPath(plugin.RequestID(request).Comm())
		}
	case weft.HasWatches():
		watchRequest(plugin.RequestID(request))
	}
	return resultOf(err)
}

//export weftPoll
func weftPoll(comm C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	panicOnFault()
	return resultOf(weft.Poll(plugin.CommID(comm)))
}
