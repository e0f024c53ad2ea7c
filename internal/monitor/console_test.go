package monitor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/log"
)

// onFile returns a console, and what it has printed by the time of asking.
func onFile(t *testing.T, flags int) (*Console, func() []string) {
	name := filepath.Join(t.TempDir(), "stderr")
	descriptor, err := unix.Open(name, unix.O_WRONLY|unix.O_CREAT|flags, 0o600)
	require.NoError(t, err)
	t.Cleanup(func() { _ = unix.Close(descriptor) })
	c := NewConsole(descriptor)
	return c, func() []string {
		c.Flush(time.Minute)
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	}
}

func TestACauseIsPrintedOnceAsOneBoundedLine(t *testing.T) {
	c, printed := onFile(t, 0)
	c.Alert(log.Failover, "link", "first")
	c.Alert(log.Failover, "link", "second")
	c.Alert(log.Error, "peer", "\x1b[2J\nforged"+strings.Repeat("x", 10_000))
	lines := printed()
	require.Len(t, lines, 2)
	assert.Equal(t, "weft: first", lines[0])
	assert.Regexp(t, `^weft: \\x1b\[2J\\nforgedx+\.\.\.$`, lines[1])
	assert.Less(t, len(lines[1]), 4096)
}

func TestAStormIsBoundedAndHidesNoError(t *testing.T) {
	c, printed := onFile(t, 0)
	now := time.Now()
	c.now = func() time.Time { return now }
	for i := range 1000 {
		c.Alert(log.Failover, fmt.Sprint(i), fmt.Sprint("failover ", i))
	}
	c.Alert(log.Error, "end", "the end")
	now = now.Add(window)
	c.Alert(log.Failover, "999", "failover 999")
	assert.Equal(t, []string{"weft: failover 9", "weft: " + tooMany, "weft: the end", "weft: failover 999"}, printed()[linesPerWindow-1:])
}

func TestAFileThatTookTheNumberIsNotWritten(t *testing.T) {
	c, printed := onFile(t, unix.O_CLOEXEC)
	c.Alert(log.Error, "cause", "text")
	assert.Empty(t, printed())
}

func TestAFullPipeDelaysOnlyTheLine(t *testing.T) {
	for name, blocks := range map[string]bool{"blocking": true, "not blocking": false} {
		t.Run(name, func(t *testing.T) {
			var ends [2]int
			require.NoError(t, unix.Pipe2(ends[:], unix.O_NONBLOCK))
			defer unix.Close(ends[0])
			defer unix.Close(ends[1])
			size, err := unix.Write(ends[1], make([]byte, 16<<20))
			require.NoError(t, err)
			require.NoError(t, unix.SetNonblock(ends[1], !blocks))

			c := NewConsole(ends[1])
			for range 100_000 { // if each waited, this would take hours
				c.Alert(log.Error, "cause", "text")
			}
			buffer := make([]byte, size)
			_, err = unix.Read(ends[0], buffer)
			require.NoError(t, err)
			c.Flush(time.Minute)
			size, err = unix.Read(ends[0], buffer)
			require.NoError(t, err)
			assert.Equal(t, "weft: text\n", string(buffer[:size]))
		})
	}
}
