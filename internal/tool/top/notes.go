package top

import (
	"fmt"
	"slices"

	"weft/internal/log"
)

// Notes says what was skipped in the input. Many inputs with one fault make one note.
type Notes struct{ all []note }

type note struct {
	kind, text string
	inputs     int
}

// Add notes a fault of an input. The format tells kinds of fault apart.
func (n *Notes) Add(input, format string, args ...any) {
	if at := slices.IndexFunc(n.all, func(known note) bool { return known.kind == format }); at >= 0 {
		n.all[at].inputs++
		return
	}
	const longest = 300
	n.all = append(n.all, note{format, log.Excerpt(input, longest) + ": " + log.Excerpt(fmt.Sprintf(format, args...), longest), 1})
}

// Lines gives one line for each kind of fault.
func (n *Notes) Lines() (lines []string) {
	for _, each := range n.all {
		if each.inputs > 1 {
			each.text += fmt.Sprintf(" (and %d more like it)", each.inputs-1)
		}
		lines = append(lines, each.text)
	}
	return lines
}
