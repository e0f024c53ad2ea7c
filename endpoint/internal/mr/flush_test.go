package mr

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"
)

// NCCL has several flushes under way, and each learns of a NIC's reset by itself.
func TestTheReadsThatOneFaultMeetsCountOnce(t *testing.T) {
	f, rail, errReset := NewFlusher(nil, 1), &Rail{}, errors.New("the NIC was reset")
	failRead := func() (done bool) {
		read := Read{Pending: atomic.NewInt32(1)}
		_ = f.AwaitFenceLocked(rail, false, errReset, read)
		f.ReleaseLocked(rail, true)
		return read.Pending.Load() == 0
	}
	for range maxMisses {
		f.NoteWriteLocked(rail)
		for range 8 {
			require.True(t, failRead())
		}
	}
	f.NoteWriteLocked(rail)
	assert.False(t, failRead())
	assert.ErrorIs(t, f.Err(), errReset)
}
