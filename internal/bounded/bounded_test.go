package bounded

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

const limit Limit = 1 << 10

func TestTheLimitItselfFits(t *testing.T) {
	data, err := limit.ReadAll(strings.NewReader(strings.Repeat("x", int(limit))))
	require.NoError(t, err)
	assert.Len(t, data, int(limit))
	_, err = limit.ReadAll(strings.NewReader(strings.Repeat("x", int(limit)+1)))
	require.EqualError(t, err, "it is larger than the limit of 1 KiB")
}

func pipe(t *testing.T) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, unix.Mkfifo(name, 0o600))
	return name
}

func TestOnlyARegularFileIsRead(t *testing.T) {
	for name, kind := range map[string]string{pipe(t): "a pipe", "/dev/zero": "a device", t.TempDir(): "a folder"} {
		_, err := limit.ReadFile(name)
		require.EqualError(t, err, "open "+name+": it is "+kind+", not a regular file")
	}
	data, err := limit.ReadFile(os.DevNull)
	require.NoError(t, err)
	assert.Empty(t, data)
}

func TestACommandWaitsForAPipeButNotForEver(t *testing.T) {
	written, silent := pipe(t), pipe(t)
	done := make(chan error)
	go func() { done <- os.WriteFile(written, []byte("text"), 0) }()
	data, err := limit.ReadFileOrPipe(written)
	require.NoError(t, err)
	require.NoError(t, <-done)
	assert.Equal(t, "text", string(data))

	_, err = limit.ReadFileOrPipe(silent)
	require.ErrorContains(t, err, "nothing came through it for 2s")
}
