package alloctest

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

var escaped []byte

func TestASingleAllocationIsSeen(t *testing.T) {
	assert.Len(t, Places(func() { escaped = make([]byte, 64) }), 1)
	assert.NotNil(t, escaped)
}

var unknown io.Reader = new(strings.Reader)

func TestTheRuntimesCacheOfTypesIsNoAllocationOfTheWork(t *testing.T) {
	seekers := 0
	assert.Empty(t, Places(func() {
		for range 100_000 {
			if _, can := unknown.(io.Seeker); can {
				seekers++
			}
		}
	}))
	assert.Positive(t, seekers)
}
