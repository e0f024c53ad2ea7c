package main

// #include "abi.h"
import "C"

import (
	"errors"
	"sync"
	"unsafe"

	"weft/endpoint/transport"
	"weft/internal/fault"
	"weft/plugin"
)

//export weftInit
func weftInit(netAtLoad *C.char) (result C.weft_result) {
	defer recoverPanic(&result)
	weft.LoadedUnder(C.GoString(netAtLoad))
	weft.Init()
	return C.WEFT_SUCCESS
}

//export weftExit
func weftExit() (result C.weft_result) {
	defer recoverPanic(&result)
	weft.Exit()
	return C.WEFT_SUCCESS
}

//export weftOpenContext
func weftOpenContext(trafficClass C.int, context *C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	*context = C.weft_name(weft.OpenContext(int(trafficClass)))
	return C.WEFT_SUCCESS
}

//export weftFinalize
func weftFinalize(context C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	weft.Finalize(plugin.ContextID(context))
	return C.WEFT_SUCCESS
}

//export weftDevices
func weftDevices(count *C.int) (result C.weft_result) {
	defer recoverPanic(&result)
	*count = C.int(weft.Devices())
	return C.WEFT_SUCCESS
}

//export weftProperties
func weftProperties(device C.int, out *C.struct_weft_properties) (result C.weft_result) {
	defer recoverPanic(&result)
	p, err := weft.Properties(int(device))
	if err != nil {
		return resultOf(err)
	}
	*out = C.struct_weft_properties{
		name: permanentString(p.Name), pci_path: permanentString(p.PCIPath), guid: C.uint64_t(p.GUID), pointers: C.int(p.Pointers),
		speed: C.int(p.SpeedMbps), port: C.int(p.Port), max_comms: C.int(p.MaxComms), max_recvs: C.int(p.MaxRecvs),
		latency: C.int(p.LatencyMicros), rail: C.int(p.RailID), plane: C.int(p.PlaneID),
	}
	return C.WEFT_SUCCESS
}

var permanentStrings = struct {
	sync.Mutex
	of map[string]*C.char
}{of: map[string]*C.char{"": nil}}

// permanentString returns a C string that is never freed, or NULL for an empty one.
func permanentString(text string) *C.char {
	permanentStrings.Lock()
	defer permanentStrings.Unlock()
	if _, known := permanentStrings.of[text]; !known {
		permanentStrings.of[text] = C.CString(text)
	}
	return permanentStrings.of[text]
}

// storeID stores the ID of a new object. These calls have no "not yet", so they
// fail during exit.
func storeID[ID ~uint64](out *C.weft_name, id ID, err error) C.weft_result {
	*out = C.weft_name(id)
	if errors.Is(err, plugin.ErrExiting) {
		return C.weft_result(fault.System)
	}
	return resultOf(err)
}

//export weftListen
func weftListen(context C.weft_name, device C.int, handle unsafe.Pointer, listener *C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	panicOnFault()
	id, err := weft.Listen(plugin.ContextID(context), int(device), (*plugin.Handle)(handle))
	return storeID(listener, id, err)
}

//export weftConnect
func weftConnect(context C.weft_name, trafficClass, device C.int, handle unsafe.Pointer, comm *C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	panicOnFault()
	id, err := weft.Connect(plugin.ContextID(context), int(trafficClass), int(device), (*plugin.Handle)(handle))
	*comm = C.weft_name(id)
	return resultOf(err)
}

//export weftAccept
func weftAccept(listener C.weft_name, comm *C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	id, err := weft.Accept(plugin.ListenerID(listener))
	*comm = C.weft_name(id)
	return resultOf(err)
}

//export weftRegister
func weftRegister(comm C.weft_name, data unsafe.Pointer, size C.size_t, kind C.int, offset C.uint64_t, fd C.int,
	buffer *C.weft_name,
) (result C.weft_result) {
	defer recoverPanic(&result)
	var descriptor *transport.DMABuf
	if fd >= 0 {
		descriptor = &transport.DMABuf{FD: int(fd), Offset: uint64(offset)}
	}
	var id plugin.BufferID
	bytes, err := bytesAt(data, int64(size))
	if err == nil {
		id, err = weft.Register(plugin.CommID(comm), bytes, plugin.PointerType(kind), descriptor)
	}
	return storeID(buffer, id, err)
}

//export weftDeregister
func weftDeregister(buffer C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	return resultOf(weft.Deregister(plugin.BufferID(buffer)))
}

//export weftCloseComm
func weftCloseComm(comm C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	endWatch(plugin.CommID(comm))
	return resultOf(weft.CloseComm(plugin.CommID(comm)))
}

//export weftCloseListener
func weftCloseListener(listener C.weft_name) (result C.weft_result) {
	defer recoverPanic(&result)
	weft.CloseListener(plugin.ListenerID(listener))
	return C.WEFT_SUCCESS
}
