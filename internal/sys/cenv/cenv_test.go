package cenv_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/sys/cenv"
)

func TestLookupSeesWhatGoMisses(t *testing.T) {
	const name = "CENV_TEST_LATE"
	for _, want := range []string{"first", "second", ""} {
		require.NoError(t, cenv.Set(name, want))
		got, ok := cenv.Lookup(name)
		assert.True(t, ok)
		assert.Equal(t, want, got)
	}
	_, seenByGo := os.LookupEnv(name)
	assert.False(t, seenByGo)
}

func TestLookupOfAnUnsetVariable(t *testing.T) {
	_, ok := cenv.Lookup("CENV_TEST_NEVER_SET")
	assert.False(t, ok)
}

func TestSetRefusesWhatCCannotHold(t *testing.T) {
	require.Error(t, cenv.Set("A=B", "value"))
	require.Error(t, cenv.Set("", "value"))
	require.Error(t, cenv.Set("CENV_TEST_NUL", "cut\x00short"))
}

// A program's other threads call getenv while NCCL starts, and walk the list without a lock.
func TestSetDoesNotDisturbAReader(t *testing.T) {
	const last = "CENV_TEST_READ"
	require.NoError(t, cenv.Set(last, "1"))
	list := cenv.Entries()
	before := slices.Clone(list)
	for i := range 64 {
		require.NoError(t, cenv.Set(fmt.Sprint("CENV_TEST_", rand.Uint64()), strings.Repeat("x", i)))
	}
	assert.True(t, slices.Equal(before, list), "the list that a reader was walking has been freed")
	assert.Contains(t, cenv.Names(), last)
}
