// Package cenv reads and writes the C library's environment.
//
// Go copies the environment when the process starts, so in a shared library
// os.Getenv misses what the host set later, NCCL's configuration files included.
package cenv

// #include <stdlib.h>
// extern char **environ;
import "C"

import (
	"fmt"
	"strings"
	"unsafe"
)

// Lookup returns a variable's value and whether it is set.
func Lookup(name string) (string, bool) {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	value := C.getenv(cName)
	return C.GoString(value), value != nil
}

// Names lists the variables that are set.
func Names() (names []string) {
	for entry := C.environ; entry != nil && *entry != nil; entry = &unsafe.Slice(entry, 2)[1] {
		name, _, _ := strings.Cut(C.GoString(*entry), "=")
		names = append(names, name)
	}
	return names
}

// Set sets a variable where the host and its C libraries will see it.
func Set(name, value string) error {
	if strings.ContainsRune(name+value, 0) {
		return fmt.Errorf("set %q: a variable cannot hold a NUL byte", name)
	}
	cName, cValue := C.CString(name), C.CString(value)
	defer C.free(unsafe.Pointer(cName))
	defer C.free(unsafe.Pointer(cValue))
	if result, err := C.setenv(cName, cValue, 1); result != 0 {
		return fmt.Errorf("set %q: %w", name, err)
	}
	return nil
}
