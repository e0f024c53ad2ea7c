// Package cores estimates how many cores one rank may really use. Ranks on a
// host often share one affinity mask or one container, so the mask alone
// promises too much.
package cores

import (
	"io/fs"
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"weft/internal/config"
)

// PerRank returns this rank's share of the cores, at least 1.
func PerRank(env config.Lookup) int {
	return perRank(os.DirFS("/"), env, allowedCores())
}

// allowedCores asks about the main thread: NCCL narrows the mask of the thread
// that calls the plugin.
func allowedCores() int {
	var mask unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &mask); err != nil {
		return runtime.NumCPU()
	}
	return mask.Count()
}

func perRank(root fs.FS, env config.Lookup, allowed int) int {
	// A launcher that binds ranks spreads them evenly, so a mask of half the
	// machine is shared by half of them.
	machine := max(onlineCores(root), allowed)
	sharing := (localRanks(root, env)*allowed + machine - 1) / machine
	return max(min(allowed, quotaCores(root))/sharing, 1)
}

// onlineCores counts a list such as 0-47,96-143. It returns 0 if there is none.
func onlineCores(root fs.FS) int {
	count := 0
	for span := range strings.SplitSeq(readText(root, "sys/devices/system/cpu/online"), ",") {
		first, last, isRange := strings.Cut(span, "-")
		if !isRange {
			last = first
		}
		low, lowErr := strconv.Atoi(first)
		high, highErr := strconv.Atoi(last)
		if lowErr == nil && highErr == nil {
			count += high - low + 1
		}
	}
	return count
}

// readText treats an unreadable file as empty: every source here is optional.
func readText(root fs.FS, name string) string {
	text, _ := fs.ReadFile(root, name)
	return strings.TrimSpace(string(text))
}
