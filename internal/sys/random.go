package sys

import (
	"crypto/rand"
	"encoding/binary"

	"golang.org/x/sys/unix"
)

// Secret is a value that only its maker and those told of it can know.
type Secret [16]byte

// NewSecret returns a fresh secret.
func NewSecret() (s Secret) {
	// crypto/rand would start Go's poller, which ends the process if descriptors have run out.
	if n, err := unix.Getrandom(s[:], 0); err != nil || n != len(s) {
		_, _ = rand.Read(s[:]) // documented never to fail
	}
	return s
}

// RandomUint64 returns an unguessable number. math/rand will not do in the library: it gives
// the same numbers in all processes that were forked from one parent, as ranks often are.
func RandomUint64() uint64 {
	s := NewSecret()
	return binary.LittleEndian.Uint64(s[:])
}
