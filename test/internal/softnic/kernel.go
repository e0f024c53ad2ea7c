package softnic

import (
	"bytes"
	"time"
)

// Protocol is one of NCCL's ways to read a buffer while it fills: a unit is good once the flag at its end is set.
type Protocol struct{ Unit, Flag int }

// The protocols.
var (
	LL    = Protocol{Unit: 8, Flag: 4}
	LL128 = Protocol{Unit: 128, Flag: 8}
)

// Seen is what a kernel has read, in units.
type Seen struct {
	Units int
	// Torn had their flag and lacked some of their data. A real kernel would have summed those.
	Torn int
	// Early had their flag before a unit in front of them. That is harmless.
	Early int
}

// Poll starts a thread that reads the buffer as a kernel does. It takes a zero for a byte that has not arrived, so it clears the buffer
// first, and the sender must send none. Until the thread stops, each write to the GPU waits until it has looked, so it misses nothing.
func (b Buffer) Poll(protocol Protocol) (stop func() Seen) {
	g := b.gpu
	var seen Seen
	read := make([]bool, len(b.Contents)/protocol.Unit)
	look := func() {
		defer g.fabric.lock()()
		g.shared.unseen = false
		gap := false
		for i := range read {
			unit := b.Contents[i*protocol.Unit:][:protocol.Unit]
			switch {
			case read[i]:
			case bytes.IndexByte(unit[protocol.Unit-protocol.Flag:], 0) >= 0:
				gap = true
			default:
				read[i] = true
				seen.add(bytes.IndexByte(unit, 0) >= 0, gap)
			}
		}
	}
	clear(b.Contents)
	g.countPollers(1)
	halt := every(time.Millisecond, look)
	g.fabric.t.Cleanup(halt)
	return func() Seen {
		halt()
		look()
		g.countPollers(-1)
		return seen
	}
}

func (s *Seen) add(torn, early bool) {
	s.Units++
	if torn {
		s.Torn++
	}
	if early {
		s.Early++
	}
}
