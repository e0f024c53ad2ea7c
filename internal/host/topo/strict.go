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
// as 2.18 end a value only at a double quote.
const (
	strictName    = `[^\s=/<>?!"'\pZ]+`
	strictComment = `<!--(?s:.*?)-->`
	strictTag     = `<` + strictName + `(?: +` + strictName + `="[^"]*")* */?>`
)

var strictPrefix = regexp.MustCompile(`^(?:[ \n]|` + strictComment + `|` + strictTag + `|</` + strictName + `>)*`)

// obstacle is something that is valid XML, or looks it, and stops NCCL.
type obstacle struct {
	code, what string
	pattern    *regexp.Regexp
	without    string // replaces the pattern, so that the next obstacle shows
}

var obstacles = []obstacle{
	{"declaration", "an XML declaration", regexp.MustCompile(`<\?[^>\n]*\?>`), ""},
	{"doctype", "a DOCTYPE", regexp.MustCompile(`<!DOCTYPE[^>\n]*>`), ""},
	{"tab", "a tab", regexp.MustCompile(`\t`), " "},
	{"no-break-space", "a no-break space", regexp.MustCompile(`\x{a0}`), " "},
	{"curly-quotes", "curly quotes", regexp.MustCompile(`[“”‘’]`), `"`},
	{"spaced-equals", "a space beside =", regexp.MustCompile(` += *|= +`), "="},
	{"single-quotes", "single quotes (in releases such as 2.18)", regexp.MustCompile(`='([^'"\n]*)'`), `="$1"`},
	{"line-break", "a line break inside a tag", regexp.MustCompile(`(["\w]) *\n *([\w]+=|/?>)`), "$1 $2"},
}

// checkSyntax lists what keeps NCCL from parsing a file. Line ends do not: it skips CR.
func checkSyntax(data []byte) (findings []Finding) {
	refuse := func(code string, line int, what string) {
		findings = append(findings, Finding{Error, code, line, "NCCL's parser cannot read " + what, cureByFix, true})
	}
	if bytes.HasPrefix(data, []byte("\xef\xbb\xbf")) {
		refuse("bom", 1, "a byte order mark")
	} else if bytes.HasPrefix(data, []byte("\xff\xfe")) || bytes.HasPrefix(data, []byte("\xfe\xff")) {
		refuse("utf-16", 1, "UTF-16")
	}
	text, unmet := Decode(data), slices.Clone(obstacles)
	for {
		stop := len(strictPrefix.FindString(text))
		if stop == len(text) {
			return findings
		}
		line, piece := 1+strings.Count(text[:stop], "\n"), pieceAt(text[stop:])
		i := slices.IndexFunc(unmet, func(o obstacle) bool { return o.pattern.MatchString(piece) })
		if i < 0 {
			refuse("syntax", line, config.Quote(piece))
			return findings
		}
		refuse(unmet[i].code, line, unmet[i].what)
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
