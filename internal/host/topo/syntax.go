package topo

import (
	"bytes"
	"cmp"
	"regexp"
	"slices"
	"strings"

	"weft/internal/config"
)

// The grammar of NCCL's parser, less what it misreads in silence. Releases such
// as 2.26 end a value only at a double quote.
const (
	strictName    = `[^\s=/<>?!"'\pZ]+`
	strictComment = `<!--(?s:.*?)-->`
	strictTag     = `<` + strictName + `(?: +` + strictName + `="[^"]*")* */?>`
)

var strictPrefix = regexp.MustCompile(`^(?:[ \n]|` + strictComment + `|` + strictTag + `|</` + strictName + `>)*`)

// construct is something that is valid XML, or looks it, and stops NCCL.
type construct struct {
	id, what string
	pattern  *regexp.Regexp
	without  string // replaces the pattern, so that the next construct shows
}

var unsupported = []construct{
	{"declaration", "an XML declaration", regexp.MustCompile(`<\?[^>\n]*\?>`), ""},
	{"doctype", "a DOCTYPE", regexp.MustCompile(`<!DOCTYPE[^>\n]*>`), ""},
	{"tab", "a tab", regexp.MustCompile(`\t`), " "},
	{"no-break-space", "a no-break space", regexp.MustCompile(`\x{a0}`), " "},
	{"curly-quotes", "curly quotes", regexp.MustCompile(`[“”‘’]`), `"`},
	{"spaced-equals", "a space beside =", regexp.MustCompile(` += *|= +`), "="},
	{"single-quotes", "single quotes (in releases such as 2.26)", regexp.MustCompile(`='([^'"\n]*)'`), `="$1"`},
	{"line-break", "a line break inside a tag", regexp.MustCompile(`(["\w]) *\n *([\w]+=|/?>)`), "$1 $2"},
}

// Flaw is something that keeps NCCL from parsing a file.
type Flaw struct {
	ID   string
	Line int
	what string
}

func (f Flaw) String() string { return "NCCL's parser cannot read " + f.what }

// CheckSyntax lists a file's flaws. Line ends are none: NCCL skips CR.
func CheckSyntax(data []byte) (flaws []Flaw) {
	refuse := func(id string, line int, what string) { flaws = append(flaws, Flaw{id, line, what}) }
	// NCCL reads bytes, so the encoding is looked at before the text is decoded.
	if bytes.HasPrefix(data, []byte("\xef\xbb\xbf")) {
		refuse("bom", 1, "a byte order mark")
	} else if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
		refuse("utf-16", 1, "UTF-16")
	}
	text, unmet := Text(data), slices.Clone(unsupported)
	for {
		stop := len(strictPrefix.FindString(text))
		if stop == len(text) {
			return flaws
		}
		line, piece := 1+strings.Count(text[:stop], "\n"), pieceAt(text[stop:])
		i := slices.IndexFunc(unmet, func(o construct) bool { return o.pattern.MatchString(piece) })
		if i < 0 {
			refuse("syntax", line, config.Quote(piece))
			return flaws
		}
		refuse(unmet[i].id, line, unmet[i].what)
		text = unmet[i].pattern.ReplaceAllString(text, unmet[i].without)
		unmet = slices.Delete(unmet, i, i+1)
	}
}

// pieceAt returns the tag, or the text up to the next tag, that rest begins with.
func pieceAt(rest string) string {
	if rest[0] == '<' {
		return rest[:cmp.Or(strings.IndexByte(rest, '>')+1, len(rest))]
	}
	text, _, _ := strings.Cut(rest, "<")
	return text
}
