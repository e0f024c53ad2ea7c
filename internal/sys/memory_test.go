package sys

import (
	"testing"

	"github.com/stretchr/testify/require"
)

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
