package log

import "strings"

// Excerpt is Printable, cut to at most limit bytes. It leaves its own results
// as they are.
func Excerpt(text string, limit int) string {
	const mark = "..."
	if text = Printable(text[:min(len(text), limit+1)]); len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit-len(mark)], "") + mark
}
