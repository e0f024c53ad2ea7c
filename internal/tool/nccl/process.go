package nccl

// #include <stdlib.h>
import "C"

import (
	"fmt"
	"unsafe"
)

// Setenv sets a variable as NCCL does for its configuration files: C getenv sees it, os.Getenv does not.
func Setenv(name, value string) error {
	cName, cValue := C.CString(name), C.CString(value)
	defer C.free(unsafe.Pointer(cName))
	defer C.free(unsafe.Pointer(cValue))
	if failed, err := C.setenv(cName, cValue, 1); failed != 0 {
		return fmt.Errorf("setenv %q: %w", name, err)
	}
	return nil
}

// Unsetenv removes a variable from the C environment.
func Unsetenv(name string) error {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	if failed, err := C.unsetenv(cName); failed != 0 {
		return fmt.Errorf("unsetenv %q: %w", name, err)
	}
	return nil
}

// Getenv reads the C environment, which holds what a plugin has set.
func Getenv(name string) string {
	cName := C.CString(name)
	defer C.free(unsafe.Pointer(cName))
	return C.GoString(C.getenv(cName))
}

// Exit ends the process as a C host does, running the plugin's exit handlers and destructors. os.Exit skips them.
func Exit(code int) { C.exit(C.int(code)) }
