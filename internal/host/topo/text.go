package topo

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"weft/internal/config"
)

// MaxFileSize bounds a topology file or a VM's configuration. Real ones have a few KiB.
const MaxFileSize = 1 << 20

// ReadFile reads a topology file or a VM's configuration.
func ReadFile(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return ReadAll(file)
}

// ReadAll reads up to MaxFileSize bytes, and fails if there are more.
func ReadAll(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, MaxFileSize+1))
	if err == nil && len(data) > MaxFileSize {
		return nil, fmt.Errorf("the file has more than %d KiB, too much for a topology or a VM's configuration", MaxFileSize>>10)
	}
	return data, err
}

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
