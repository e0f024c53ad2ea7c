package alloctest

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

var escaped []byte

func TestASingleAllocationIsSeen(t *testing.T) {
	assert.Len(t, Places(func() { escaped = make([]byte, 64) }), 1)
	assert.NotNil(t, escaped)
}
