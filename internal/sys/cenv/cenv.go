// Package cenv reads and writes the C library's environment.
//
// Go copies the environment when the process starts, so in a shared library
// os.Getenv misses what the host set later, NCCL's configuration files included.
package cenv

// #include <stdlib.h>
// extern char **environ;
// static void publish(char **list) { __atomic_store_n(&environ, list, __ATOMIC_RELEASE); }
import "C"

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"unsafe"
)

// Lookup returns a variable's value and whether it is set.
func Lookup(name string) (string, bool) {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	value := C.getenv(cName)
	return C.GoString(value), value != nil
}

// entries views the C library's list, up to its final NULL.
func entries() []*C.char {
	list, count := C.environ, 0
	for list != nil && unsafe.Slice(list, count+1)[count] != nil {
		count++
	}
	return unsafe.Slice(list, count)
}

// Names lists the variables that are set.
func Names() (names []string) {
	for _, entry := range entries() {
		name, _, _ := strings.Cut(C.GoString(entry), "=")
		names = append(names, name)
	}
	return names
}

var setting sync.Mutex

// Set sets a variable where the host and its C libraries will see it.
func Set(name, value string) error {
	if name == "" || strings.ContainsRune(name, '=') || strings.ContainsRune(name+value, 0) {
		return fmt.Errorf("set %q: a variable cannot have that name or value", name)
	}
	setting.Lock()
	defer setting.Unlock()
	if _, isSet := Lookup(name); !isSet {
		return add(name + "=" + value)
	}
	cName, cValue := C.CString(name), C.CString(value)
	defer C.free(unsafe.Pointer(cName))
	defer C.free(unsafe.Pointer(cValue))
	if result, err := C.setenv(cName, cValue, 1); result != 0 {
		return fmt.Errorf("set %q: %w", name, err)
	}
	return nil
}

// add replaces the list, and frees nothing. To lengthen the list, setenv would free it
// under any thread of the host that is in getenv, as PyTorch's often are while NCCL starts.
func add(entry string) error {
	longer := append(slices.Clone(entries()), C.CString(entry), nil)
	list := (**C.char)(C.calloc(C.size_t(len(longer)), C.size_t(unsafe.Sizeof(longer[0]))))
	if list == nil {
		return errors.New("no memory is left for the environment")
	}
	copy(unsafe.Slice(list, len(longer)), longer)
	C.publish(list)
	return nil
}
