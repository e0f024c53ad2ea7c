package sys

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCopyWordsCopiesExactlyAtEveryAlignment(t *testing.T) {
	source := make([]byte, 4*line)
	for i := range source {
		source[i] = byte(i%255 + 1)
	}
	got, want := make([]byte, len(source)), make([]byte, len(source))
	for _, from := range []int{0, 1, word - 1} {
		for to := range line {
			for size := range 3 * line {
				clear(got)
				clear(want)
				CopyWords(got[to:], source[from:][:size])
				if copy(want[to:], source[from:][:size]); !bytes.Equal(want, got) {
					require.Equal(t, want, got, "%d bytes from %d to %d", size, from, to)
				}
			}
		}
	}
}

func BenchmarkCopyWordsBesideCopy(b *testing.B) {
	dst, src := make([]byte, 64<<10), make([]byte, 64<<10)
	for name, move := range map[string]func(dst, src []byte){"CopyWords": CopyWords, "copy": func(dst, src []byte) { copy(dst, src) }} {
		b.Run(name, func(b *testing.B) {
			b.SetBytes(int64(len(src)))
			for b.Loop() {
				move(dst, src)
			}
		})
	}
}
