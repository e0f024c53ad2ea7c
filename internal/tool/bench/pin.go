package bench

import "golang.org/x/sys/unix"

// With more cores than this, the scheduler keeps two spinning threads apart by itself.
const fewCores = 4

// pinIfFewCores keeps the calling thread, and no other, on a core of its own until undo is called. Two spinning ranks
// that land on one core take milliseconds for each message. Where the kernel refuses, the thread stays free.
func pinIfFewCores(rank int) (undo func()) {
	var allowed, own unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil || allowed.Count() < 2 || allowed.Count() > fewCores {
		return func() {}
	}
	var cores []int
	for core := 0; len(cores) < allowed.Count(); core++ {
		if allowed.IsSet(core) {
			cores = append(cores, core)
		}
	}
	// The first and the last are the least likely to be threads of one physical core.
	own.Set(cores[rank*(len(cores)-1)])
	_ = unix.SchedSetaffinity(0, &own)
	return func() { _ = unix.SchedSetaffinity(0, &allowed) }
}
