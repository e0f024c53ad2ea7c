package sys

import (
	"runtime"
	"sync/atomic"
	"unsafe"
)

const (
	word = 8
	// line is the unit of NCCL's LL128. Its last word is the flag.
	line = 128
)

// CopyWords copies src to the start of dst, for a GPU that reads dst meanwhile. Under NCCL's
// LL it trusts each aligned word as that appears, and under LL128 each aligned line once
// its last word has. So no word is torn, and a line's last follows all earlier stores,
// those of earlier calls too. The built-in copy promises neither.
func CopyWords(dst, src []byte) {
	dst = dst[:len(src)]
	done := min(int(-AddressOf(dst)%word), len(src))
	copy(dst[:done], src)
	for len(src)-done >= word {
		to, from := unsafe.Pointer(&dst[done]), unsafe.Pointer(&src[done])
		switch at := uintptr(to) % line; {
		case at == 0 && len(src)-done >= line:
			copyLine((*[line / word]uint64)(to), (*[line / word]uint64)(from))
			done += line
			continue
		case at == line-word:
			storeFlag((*uint64)(to), *(*uint64)(from))
		default:
			*(*uint64)(to) = *(*uint64)(from)
		}
		done += word
	}
	copy(dst[done:], src[done:])
}

func copyLine(to, from *[line / word]uint64) {
	// Loading between the stores keeps the compiler from merging them.
	to[0] = from[0]
	to[1] = from[1]
	to[2] = from[2]
	to[3] = from[3]
	to[4] = from[4]
	to[5] = from[5]
	to[6] = from[6]
	to[7] = from[7]
	to[8] = from[8]
	to[9] = from[9]
	to[10] = from[10]
	to[11] = from[11]
	to[12] = from[12]
	to[13] = from[13]
	to[14] = from[14]
	storeFlag(&to[15], from[15])
}

// storeFlag is a store with release order. On x86 every store has that, and an atomic one is slow.
func storeFlag(to *uint64, flag uint64) {
	if runtime.GOARCH == "amd64" {
		*to = flag
	} else {
		atomic.StoreUint64(to, flag)
	}
}
