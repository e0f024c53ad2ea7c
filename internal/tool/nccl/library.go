// Package nccl loads a network plugin and calls it as NCCL does, through any ABI from v6 to v12.
//
//	library, _ := nccl.Open("libnccl-net-weft.so", nccl.NewestFirst)
//	net, _ := library.Init(nccl.Config{})
//	listener, _ := net.Listen(0, handle)  // the peer repeats net.Connect(0, handle) until it yields a comm
//	comm, _ := listener.Accept()          // repeat until it yields a comm
//	region, _ := comm.RegMr(memory.Bytes(), nccl.PointerHost)
//	request, _ := comm.Irecv(nccl.Buffer{Data: memory.Bytes(), Region: region})
//	done, _ := request.Test(sizes)
//
// Outputs hold garbage on entry wherever NCCL's do, and one left unwritten is an ErrBreach.
// Memory handed to a plugin must come from Alloc, AllocGuarded or NewHandle, never from the Go heap.
package nccl

/*
#cgo CFLAGS: -O2 -Wall -Wextra -Wno-unused-parameter
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdlib.h>
#include "abi.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"weft/internal/bounded"
)

// ABI is the N of ncclNetPlugin_vN.
type ABI int

// The ABI versions that Open knows.
const (
	NewestFirst ABI = 0
	OldestABI   ABI = 6
	NewestABI   ABI = 12
)

// Library is a loaded plugin.
type Library struct {
	path   string
	handle unsafe.Pointer
	table  C.host_table
}

// Open loads a plugin, by path or through the loader's search path, and finds its table of the given version.
func Open(path string, abi ABI) (*Library, error) {
	newest, oldest := abi, abi
	wanted := fmt.Sprintf("ncclNetPlugin_v%d", abi)
	if abi == NewestFirst {
		newest, oldest = NewestABI, OldestABI
		wanted = fmt.Sprintf("ncclNetPlugin_v%d to _v%d", oldest, newest)
	} else if abi < OldestABI || abi > NewestABI {
		return nil, fmt.Errorf("unknown ABI version %d: choose from %d to %d", abi, OldestABI, NewestABI)
	}
	if err := CheckFile(path); err != nil {
		return nil, fmt.Errorf("load plugin: %w", err)
	}
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	out := C.host_open(cPath, C.int(newest), C.int(oldest))
	switch {
	case out.handle == nil:
		return nil, fmt.Errorf("load plugin: %s", C.GoString(&out.failure[0]))
	case out.table.slots == 0:
		return nil, fmt.Errorf("%s does not export %s", path, wanted)
	}
	return &Library{path, out.handle, out.table}, nil
}

// CheckFile refuses the path of a pipe or a device, on which the loader would hang.
func CheckFile(path string) error {
	if err := bounded.CheckRegular(path); strings.Contains(path, "/") && errors.Is(err, bounded.ErrNotRegular) {
		return err
	}
	return nil
}

// Reload closes the library and opens it again, as NCCL does between communicators. No comm may be open.
func (l *Library) Reload() error {
	if C.dlclose(l.handle) != 0 {
		return fmt.Errorf("dlclose of %s failed", l.path)
	}
	reopened, err := Open(l.path, l.ABI())
	if err != nil {
		return err
	}
	*l = *reopened
	return nil
}

// ABI is the version of the table in use.
func (l *Library) ABI() ABI { return ABI(l.table.abi) }

// Name is the table's name, which NCCL_NET selects.
func (l *Library) Name() string {
	return C.GoString(C.host_string(C.host_slot_value(l.table, C.SLOT_NAME)))
}

// HasDmaBuf reports whether the table has a regMrDmaBuf.
func (l *Library) HasDmaBuf() bool { return C.host_slot_value(l.table, C.SLOT_REG_MR_DMA_BUF) != 0 }

// MissingSlots names the slots that are NULL although NCCL uses them unchecked.
func (l *Library) MissingSlots() []string {
	required := []string{
		C.SLOT_NAME: "name", C.SLOT_INIT: "init", C.SLOT_DEVICES: "devices", C.SLOT_GET_PROPERTIES: "getProperties",
		C.SLOT_LISTEN: "listen", C.SLOT_CONNECT: "connect", C.SLOT_ACCEPT: "accept",
		C.SLOT_REG_MR: "regMr", C.SLOT_DEREG_MR: "deregMr",
		C.SLOT_ISEND: "isend", C.SLOT_IRECV: "irecv", C.SLOT_IFLUSH: "iflush", C.SLOT_TEST: "test",
		C.SLOT_CLOSE_SEND: "closeSend", C.SLOT_CLOSE_RECV: "closeRecv", C.SLOT_CLOSE_LISTEN: "closeListen",
		C.SLOT_FINALIZE: "",
	}
	if l.ABI() >= 11 {
		required[C.SLOT_FINALIZE] = "finalize"
	}
	var missing []string
	for slot, name := range required {
		if name != "" && C.host_slot_value(l.table, C.int(slot)) == 0 {
			missing = append(missing, name)
		}
	}
	return missing
}

// Config describes the communicator on whose behalf Init is called. The zero value is NCCL's default.
type Config struct {
	CommID       uint64 // seen from v11
	TrafficClass *int   // seen from v10; nil is unset
}

// Net is a plugin initialised for one communicator.
type Net struct {
	*Library
	context      C.uintptr_t
	trafficClass C.int
}

// Init calls init. It may be repeated.
func (l *Library) Init(config Config) (*Net, error) {
	trafficClass := C.int(-1)
	if config.TrafficClass != nil {
		trafficClass = C.int(*config.TrafficClass)
	}
	out := C.host_init(l.table, C.uint64_t(config.CommID), trafficClass)
	if err := check("init", out.result); err != nil {
		return nil, err
	}
	return &Net{l, out.object, trafficClass}, nil
}

// Finalize calls finalize, which exists from v11, and does nothing before.
func (n *Net) Finalize() error { return check("finalize", C.host_finalize(n.table, n.context)) }

// Devices returns the number of devices.
func (n *Net) Devices() (int, error) {
	out := C.host_devices(n.table)
	if err := check("devices", out.result); err != nil {
		return 0, err
	}
	if out.value < 0 {
		return 0, breach("devices left the count unwritten or negative")
	}
	return int(out.value), nil
}
