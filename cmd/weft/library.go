package main

import (
	"os"
	"path/filepath"
	"runtime"
)

const checkedByDefault = "libnccl-net-weft.so"

var debianTriplets = map[string]string{"amd64": "x86_64-linux-gnu", "arm64": "aarch64-linux-gnu"}

// libraryToCheck returns the library that the arguments name, or else the one that came with this command.
// A name that it finds no file for is left to the loader.
func libraryToCheck(arguments []string) string {
	var candidates []string
	name := checkedByDefault
	if len(arguments) > 0 {
		// The loader would not look for a bare name in the current directory, as a user expects.
		name, candidates = arguments[0], arguments
	} else if executable, err := os.Executable(); err == nil {
		// As in build/, in the deb, in the rpm, and under any other prefix.
		for _, folder := range []string{".", "../lib/" + debianTriplets[runtime.GOARCH], "../lib64", "../lib"} {
			candidates = append(candidates, filepath.Join(filepath.Dir(executable), folder, name))
		}
	}
	for _, candidate := range candidates {
		if _, err := os.Stat(candidate); err != nil {
			continue
		}
		if path, err := filepath.Abs(candidate); err == nil {
			return path
		}
	}
	return name
}
