package handles

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestARemovedNameStaysInvalidWhenItsSlotIsReused(t *testing.T) {
	var table Table[int]
	first, second := new(int), new(int)
	old, err := table.Add(first)
	require.NoError(t, err)
	require.Same(t, first, table.Remove(old))
	fresh, err := table.Add(second)
	require.NoError(t, err)

	require.Nil(t, table.Get(old))
	require.Nil(t, table.Remove(old))
	require.Same(t, second, table.Get(fresh))
	for _, made := range []ID[int]{0, 1, Capacity - 1, 1<<64 - 1} {
		require.Nil(t, table.Get(made))
	}
}

func TestNamesSpanChunks(t *testing.T) {
	var table Table[int]
	values, ids := make([]int, 3<<chunkBits), []ID[int]{}
	for i := range values {
		id, err := table.Add(&values[i])
		require.NoError(t, err)
		ids = append(ids, id)
	}
	for i, id := range ids {
		require.Same(t, &values[i], table.Get(id))
	}
}
