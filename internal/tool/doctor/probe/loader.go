package probe

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

static const char *loaded_path(const char *name) {
	struct link_map *map;
	void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
	return handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}

static void *loaded_symbol(const char *name, const char *symbol) {
	void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
	return handle ? dlsym(handle, symbol) : NULL;
}

static const char *startup_record(const char *name) {
	const char *(*record)(void) = loaded_symbol(name, "weftStartup_v1");
	return record ? record() : NULL;
}

// Every version of the profiler's table begins with its name.
static const char *profiler_name(const char *name) {
	enum { NEWEST_SOUGHT = 16 };
	for (int version = NEWEST_SOUGHT; version > 0; version--) {
		char symbol[32];
		snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", version);
		const char **table = loaded_symbol(name, symbol);
		if (table) return *table;
	}
	return NULL;
}

static const char *load_failure(const char *name) { return dlopen(name, RTLD_NOW | RTLD_LOCAL) ? NULL : dlerror(); }
*/
import "C"

import (
	"unsafe"

	"weft/internal/tool/nccl"
)

func ask(library string, question func(*C.char) *C.char) string {
	name := C.CString(library)
	defer C.free(unsafe.Pointer(name))
	return C.GoString(question(name))
}

// loadFailure loads a library, or says why it cannot.
func loadFailure(library string) string {
	if err := nccl.CheckFile(library); err != nil {
		return err.Error()
	}
	return ask(library, func(name *C.char) *C.char { return C.load_failure(name) })
}

// loadedPath returns the file that the loader took for a name, or nothing if it has not loaded one.
func loadedPath(library string) string {
	if nccl.CheckFile(library) != nil { // the loader opens the file even to look it up
		return ""
	}
	return ask(library, func(name *C.char) *C.char { return C.loaded_path(name) })
}

// startupRecord returns nothing for a release of weft before 0.3.0.
func startupRecord(library string) string {
	return ask(library, func(name *C.char) *C.char { return C.startup_record(name) })
}

// profilerName returns nothing for a library without a profiler.
func profilerName(library string) string {
	return ask(library, func(name *C.char) *C.char { return C.profiler_name(name) })
}
