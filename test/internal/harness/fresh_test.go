package harness

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAProductIsMadeAgainOnlyIfItMayBeStale(t *testing.T) {
	path := filepath.Join(t.TempDir(), "product")
	isMade := func(inputs string) (made bool) {
		require.NoError(t, keepFresh(path, []byte(inputs), func() error {
			made = true
			return os.WriteFile(path, []byte(inputs), 0o600)
		}))
		return made
	}
	assert.True(t, isMade("a"))
	assert.False(t, isMade("a"))
	assert.True(t, isMade("b"))
	require.Error(t, keepFresh(path, []byte("c"), func() error { return errors.New("half written") }))
	assert.True(t, isMade("b"), "after a build that failed")
	require.NoError(t, os.Remove(path))
	assert.True(t, isMade("b"), "after it was removed")
}

func TestEverySourceOfTheLibraryCounts(t *testing.T) {
	digestWith := func(name, text string) []byte {
		digest, err := digestOfSources(fstest.MapFS{name: {Data: []byte(text)}})
		require.NoError(t, err)
		return digest
	}
	for _, name := range []string{"go.sum", "exports/exports.map", "exports/watch.h", "ib/build/a.go", "cmd/weft/man.tmpl"} {
		assert.NotEqual(t, digestWith(name, "old"), digestWith(name, "new"), name)
	}
	assert.Equal(t, digestWith("build/test/weft", "old"), digestWith("build/test/weft", "new"))
}
