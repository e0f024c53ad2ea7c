package bench

import (
	"math/big"
	"strings"

	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot"
)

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

// stayNear keeps the calling thread on the socket of a PCI device, if it may run there. The memory that it touches then
// lies there too. From the other socket, a fast NIC may not reach its speed.
func stayNear(pciPath string) {
	var allowed unix.CPUSet
	if pciPath != "" && unix.SchedGetaffinity(0, &allowed) == nil {
		_ = unix.SchedSetaffinity(0, new(within(allowed, sysroot.Live.Text(pciPath+"/local_cpus")))) // an empty set is refused
	}
}

// within returns the allowed cores that are in one of the kernel's masks, such as 000000ff,ffff0000.
func within(allowed unix.CPUSet, mask string) (near unix.CPUSet) {
	bits, isMask := new(big.Int).SetString(strings.ReplaceAll(mask, ",", ""), 16)
	for core := 0; isMask && core < bits.BitLen(); core++ {
		if bits.Bit(core) == 1 && allowed.IsSet(core) {
			near.Set(core)
		}
	}
	return near
}
