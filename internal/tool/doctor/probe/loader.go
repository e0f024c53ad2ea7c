package probe

/*
#cgo LDFLAGS: -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

static const char *loaded_path(const char *name) {
	struct link_map *map;
	void *handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
	return handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}
*/
import "C"

import "unsafe"

// loadedPath returns the file that the loader took for a name, or nothing if it has not loaded one.
func loadedPath(name string) string {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.GoString(C.loaded_path(text))
}
