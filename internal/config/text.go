package config

import (
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	quotes   = "\"'“”‘’"
	maxShown = 80
)

// Decode turns a user's file into UTF-8. Bytes that are not text are replaced.
func Decode(file io.Reader) io.Reader {
	return transform.NewReader(file, encoding.BOMOverride(encoding.UTF8.NewDecoder()))
}

// comment is what a shell would drop at the end of a line, and nccl.conf and env files keep.
var comment = regexp.MustCompile(`(?s)\s#.*`)

// Clean strips what env files, YAML and editors leave around a value:
// white space, a carriage return, quotes and a comment.
func Clean(raw string) string { return trim(comment.ReplaceAllString(raw, "")) }

func trim(raw string) string {
	return strings.TrimFunc(raw, func(r rune) bool {
		return unicode.IsSpace(r) || strings.ContainsRune(quotes, r)
	})
}

// Show formats a variable for a message.
func Show(name, value string) string {
	return name + "=" + Quote(value)
}

// Quote bounds a value's length and makes its quotes, spaces and control
// characters visible.
func Quote(value string) string {
	if len(value) > maxShown {
		return strconv.Quote(strings.ToValidUTF8(value[:maxShown], "")) + "..."
	}
	return strconv.Quote(value)
}

// keyword is the form in which fixed words are compared.
func keyword(raw string) string {
	return strings.ToLower(Clean(raw))
}

// HasStrayText reports whether a strict reader would stumble over raw's quotes or white space.
func HasStrayText(raw string) bool { return strayText(raw) != "" }

// strayText names the characters in raw that a strict reader takes as part of the value.
func strayText(raw string) string {
	switch {
	case comment.MatchString(raw):
		return "comment"
	case strings.ContainsAny(raw, quotes):
		return "quotes"
	case strings.ContainsRune(raw, '\r'):
		return "carriage return"
	case strings.ContainsFunc(raw, unicode.IsSpace):
		return "space"
	}
	return ""
}
