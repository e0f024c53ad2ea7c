package topo

import (
	"bytes"
	"io"
	"strings"
	"unicode"

	"weft/internal/bounded"
	"weft/internal/config"
)

// MaxFileSize bounds a topology file, a graph file or a VM's configuration. The largest that RCCL takes fits.
const MaxFileSize bounded.Limit = 2 << 20

// ReadFile reads such a file for a command, which may be given a pipe.
func ReadFile(name string) ([]byte, error) { return MaxFileSize.ReadFileOrPipe(name) }

// ReadRegularFile reads a file that NCCL is going to read too.
func ReadRegularFile(name string) ([]byte, error) { return MaxFileSize.ReadFile(name) }

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// Text returns a file's content as UTF-8 with Unix line ends.
func Text(data []byte) string {
	text, _ := io.ReadAll(config.Decode(bytes.NewReader(data))) // reading from memory cannot fail
	return lineEnds.Replace(string(text))
}

// PlainPunctuation undoes what word processors and web pages do to quotes and spaces.
var PlainPunctuation = strings.NewReplacer("“", `"`, "”", `"`, "‘", "'", "’", "'", "\u00a0", " ").Replace

// Printable replaces what a terminal or an XML parser would act on or refuse.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return '?'
	}, text)
}
