package sys

import (
	"crypto/rand"
	"encoding/binary"
)

// Secret is a value that only its maker and those told of it can know.
type Secret [16]byte

// NewSecret returns a fresh secret.
func NewSecret() (s Secret) {
	_, _ = rand.Read(s[:]) // documented never to fail
	return s
}

// RandomUint64 returns an unguessable number.
func RandomUint64() uint64 {
	s := NewSecret()
	return binary.LittleEndian.Uint64(s[:])
}
