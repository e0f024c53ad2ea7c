package finding

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"weft/internal/log"
)

const (
	lineWidth = 110
	// maxEvidence keeps a host with many NICs on one screen. JSON has it all.
	maxEvidence = 8
)

var colours = map[Severity]string{Problem: "\x1b[1;31m", Warning: "\x1b[1;33m", Note: "\x1b[1m"}

// Text lays out the findings and their count, in colour if that is for a terminal.
func (l List) Text(colour bool) string {
	var out strings.Builder
	for _, f := range l {
		mark := strings.ToUpper(string(f.Severity))
		if colour {
			mark = colours[f.Severity] + mark + "\x1b[0m"
		}
		fmt.Fprintf(&out, "\n%s: %s [%s]\n", mark, log.Printable(f.Title), f.ID)
		evidence := f.Evidence
		if more := len(evidence) - maxEvidence; more > 0 {
			evidence = append(evidence[:maxEvidence:maxEvidence], fmt.Sprintf("and %d more; see --json", more))
		}
		out.WriteString(Labelled("  evidence  ", evidence...) + Labelled("  cure      ", f.Cure))
	}
	fmt.Fprintf(&out, "\n%s, %s\n", Counted(l.Count(Problem), "problem"), Counted(l.Count(Warning), "warning"))
	return out.String()
}

// Labelled lays out lines to the right of a label. It wraps them, and escapes
// what could drive a terminal.
func Labelled(label string, lines ...string) string {
	var out strings.Builder
	for _, line := range lines {
		row := label
		label = strings.Repeat(" ", len(label))
		for i, word := range strings.Split(log.Printable(line), " ") {
			switch {
			case i == 0:
				row += word
			case utf8.RuneCountInString(row+word) >= lineWidth:
				out.WriteString(row + "\n")
				row = label + "  " + word
			default:
				row += " " + word
			}
		}
		out.WriteString(row + "\n")
	}
	return out.String()
}
