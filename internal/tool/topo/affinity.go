package topo

import (
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"weft/internal/host/sysroot"
)

// A mask is a set of CPUs in words of 32 bits, the highest first: 0000ffff,ffffffff.
var cpuMask = regexp.MustCompile(`^[0-9a-f]+(,[0-9a-f]+)*$`)

const wordBits = 32

func readAffinity(root sysroot.Root) map[int]string {
	masks := map[int]string{}
	for _, name := range root.List(numaNodes) {
		node, err := strconv.Atoi(strings.TrimPrefix(name, "node"))
		if err != nil {
			continue
		}
		if mask := root.Text(numaNodes + "/" + name + "/cpumap"); cpuMask.MatchString(mask) {
			masks[node] = mask
		}
	}
	return masks
}

// cpusOf is empty for text that is no mask.
func cpusOf(mask string) *big.Int {
	cpus, valid := new(big.Int).SetString(strings.ReplaceAll(mask, ",", ""), 16)
	if !valid || cpus.Sign() < 0 {
		return new(big.Int)
	}
	return cpus
}

func maskOf(cpus *big.Int) string {
	var words []string
	for word := (cpus.BitLen()+wordBits-1)/wordBits - 1; word >= 0; word-- {
		words = append(words, fmt.Sprintf("%08x", uint32(new(big.Int).Rsh(cpus, uint(word*wordBits)).Uint64())))
	}
	return strings.Join(words, ",")
}

// FirstCPUs is the mask of CPUs 0 to count-1.
func FirstCPUs(count int) string {
	one := big.NewInt(1)
	return maskOf(new(big.Int).Sub(new(big.Int).Lsh(one, uint(count)), one))
}

// AllCPUs is the mask of every CPU of the machine, or nothing if they are unknown.
func (m *Machine) AllCPUs() string {
	all := new(big.Int)
	for _, mask := range m.Affinity {
		all.Or(all, cpusOf(mask))
	}
	return maskOf(all)
}

func covers(outer, inner string) bool {
	return new(big.Int).AndNot(cpusOf(inner), cpusOf(outer)).Sign() == 0
}

func sameCPUs(a, b string) bool { return cpusOf(a).Cmp(cpusOf(b)) == 0 }
