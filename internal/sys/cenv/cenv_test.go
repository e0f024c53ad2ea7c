package cenv_test

import (
	"os"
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
