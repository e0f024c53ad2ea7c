// Package alloctest lets a test see every allocation of one goroutine.
package alloctest

import (
	"runtime"
	"slices"
	"strings"
)

//go:noinline
func profiled(work func()) { work() }

// Places names each place where work allocates. It reads the heap profile,
// because a count for the process would include the runtime's own goroutines.
func Places(work func()) (places []string) {
	defer func(rate int) { runtime.MemProfileRate = rate }(runtime.MemProfileRate)
	runtime.MemProfileRate = 1
	before := profile()
	profiled(work)
	for place, count := range profile() {
		if count > before[place] {
			places = append(places, place)
		}
	}
	return places
}

func profile() map[string]int64 {
	runtime.GC() // which publishes the profile
	count, _ := runtime.MemProfile(nil, true)
	records := make([]runtime.MemProfileRecord, count+1000)
	count, _ = runtime.MemProfile(records, true)
	counts := map[string]int64{}
	for _, record := range records[:count] {
		var stack []string
		for frames, more := runtime.CallersFrames(record.Stack()), true; more; {
			var frame runtime.Frame
			frame, more = frames.Next()
			stack = append(stack, frame.Function)
		}
		if slices.Contains(stack, "weft/internal/sys/alloctest.profiled") && !slices.ContainsFunc(stack, fillsTypeCache) {
			counts[strings.Join(stack, " < ")] += record.AllocObjects
		}
	}
	return counts
}

// fillsTypeCache knows what the runtime does once for a type assertion or switch, at a call that it picks by chance.
func fillsTypeCache(function string) bool {
	return function == "runtime.buildTypeAssertCache" || function == "runtime.buildInterfaceSwitchCache"
}
