package collective

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include "stream.h"

typedef uintptr_t word;
struct table {
	const char *name;
	union {
		int (*v4)(word *context, int *mask, const char *name, uint64_t id, int hosts, int size, int rank, void *logger);
		int (*v5)(word *context, uint64_t id, int *mask, const char *name, int hosts, int size, int rank, void *logger);
	} init;
	int (*start)(word context, word *handle, void *event);
	int (*stop)(word handle);
	int (*note_state)(word handle, int state, uint64_t *argument);
	int (*finalize)(word context);
};

// NCCL has one for the process.
static int mask;
static int current_mask(void) { return __atomic_load_n(&mask, __ATOMIC_RELAXED); }

static int call_init(struct table *t, int version, word *context, uint64_t id, const char *name, int hosts, int size, int rank, void *logger) {
	if (version == 4) return t->init.v4(context, &mask, name, id, hosts, size, rank, logger);
	return t->init.v5(context, id, &mask, name, hosts, size, rank, logger);
}
static int call_start(struct table *t, word context, word *handle, uint64_t *event) { return t->start(context, handle, event); }
static int call_stop(struct table *t, word handle) { return t->stop(handle); }
static int call_note_state(struct table *t, word handle, int state, uint64_t *argument) { return t->note_state(handle, state, argument); }
static int call_finalize(struct table *t, word context) { return t->finalize(context); }
*/
import "C"

import (
	"fmt"
	"time"
	"unsafe"

	"weft/internal/tool/nccl"
)

// The kinds of event, which are also the bits of the mask.
const (
	eventGroup      = 1 << 0
	eventColl       = 1 << 1
	eventP2P        = 1 << 2
	eventProxyOp    = 1 << 3
	eventKernel     = 1 << 6
	eventGroupAPI   = 1 << 8
	eventCollAPI    = 1 << 9
	eventP2PAPI     = 1 << 10
	eventLaunch     = 1 << 11
	eventCopyEngine = 1 << 12
)

const (
	stateInProgress     = 19
	stateKernelStop     = 22
	stateGroupStartStop = 23
	stateGroupEndStart  = 24
)

// garbage fills what NCCL leaves unset.
const garbage = 0xa5a5a5a5a5a5a5a5

type (
	handle uint64
	// fields are the words of an event's union. NCCL's have each a word of their own, as far as they are given here.
	fields []uint64
)

// table is one ncclProfiler_vN of one library.
type table struct {
	library unsafe.Pointer
	slots   *C.struct_table
	version int
}

func load(path string) (unsafe.Pointer, error) {
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	library := C.dlopen(cPath, C.RTLD_NOW|C.RTLD_LOCAL)
	if library == nil {
		return nil, fmt.Errorf("cannot load %s", path)
	}
	return library, nil
}

func openTable(path string, version int) (table, error) {
	library, err := load(path)
	if err != nil {
		return table{}, err
	}
	symbol := fmt.Sprintf("ncclProfiler_v%d", version)
	slots := C.dlsym(library, permanent(symbol))
	if slots == nil {
		return table{}, fmt.Errorf("%s does not export %s", path, symbol)
	}
	return table{library, (*C.struct_table)(slots), version}, nil
}

// must ends the rank: a profiler has no reason to fail.
func must(call string, result C.int) {
	if result != 0 {
		panic(fmt.Sprintf("the profiler's %s returned %d", call, result))
	}
}

func (t table) init(spec Spec) handle {
	var context C.word
	var name *C.char
	if spec.Name != "" {
		name = C.CString(spec.Name)
		defer C.free(unsafe.Pointer(name))
	}
	must("init", C.call_init(t.slots, C.int(t.version), &context, C.uint64_t(spec.ID), name, C.int(spec.Hosts), C.int(spec.Size), C.int(spec.Rank), nccl.Logger()))
	return handle(context)
}

func (t table) finalize(context handle) {
	if context != 0 {
		must("finalize", C.call_finalize(t.slots, C.word(context)))
	}
	C.dlclose(t.library)
}

func (t table) start(context handle, kind uint64, parent handle, union fields) handle {
	var event [17]uint64
	for i := range event {
		event[i] = garbage
	}
	event[0], event[1] = kind, uint64(parent)
	if t.version == 4 {
		event[0] |= garbage &^ 0xff
	}
	copy(event[3:], union)
	made := C.word(garbage)
	must("startEvent", C.call_start(t.slots, C.word(context), &made, (*C.uint64_t)(&event[0])))
	if made == garbage {
		panic("startEvent left the handle unwritten")
	}
	return handle(made)
}

func (t table) stop(event handle) {
	if event != 0 {
		must("stopEvent", C.call_stop(t.slots, C.word(event)))
	}
}

func (t table) noteState(event handle, state int, argument *uint64) {
	if event != 0 {
		must("recordEventState", C.call_note_state(t.slots, C.word(event), C.int(state), (*C.uint64_t)(argument)))
	}
}

func currentMask() int { return int(C.current_mask()) }

// permanentStrings are used by one thread at a time.
var permanentStrings = map[string]*C.char{}

func permanent(s string) *C.char {
	if permanentStrings[s] == nil {
		permanentStrings[s] = C.CString(s)
	}
	return permanentStrings[s]
}

func text(s string) uint64 { return uint64(uintptr(unsafe.Pointer(permanent(s)))) }

// stream is never freed, as the profiler's events may point to it.
type stream struct{ state *C.struct_stream }

func newStream(capturing bool) stream {
	s := stream{(*C.struct_stream)(C.calloc(1, C.sizeof_struct_stream))}
	if capturing {
		s.state.capturing = 1
	}
	return s
}

func (s stream) address() uint64 { return uint64(uintptr(unsafe.Pointer(s.state))) }

func (s stream) launch() { s.state.launched = 1 }

func (s stream) finish(took time.Duration) {
	s.state.milliseconds, s.state.done = C.float(took.Seconds()*1000), 1
}
