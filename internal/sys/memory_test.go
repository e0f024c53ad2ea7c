package sys

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCopyWordsCopiesExactlyAtEveryAlignment(t *testing.T) {
	source := make([]byte, 100)
	for i := range source {
		source[i] = byte(i + 1)
	}
	for from := range 8 {
		for to := range 8 {
			for size := range 80 {
				got, want := make([]byte, 100), make([]byte, 100)
				CopyWords(got[to:], source[from:][:size])
				copy(want[to:], source[from:][:size])
				require.True(t, bytes.Equal(want, got), "%d bytes from %d to %d", size, from, to)
			}
		}
	}
}

func TestOffsetKnowsTheEdges(t *testing.T) {
	all := make([]byte, 30)
	outer := all[10:20]
	offset, inside := Offset(outer, all[12:20])
	require.True(t, inside)
	require.EqualValues(t, 2, offset)
	for _, outside := range [][]byte{all[9:12], all[12:21], all[21:22], all} {
		_, inside = Offset(outer, outside)
		require.False(t, inside)
	}
}
