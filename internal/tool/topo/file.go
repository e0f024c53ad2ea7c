package topo

import (
	"strings"

	"weft/internal/host/topo"
)

// Library is the reader of a topology file. Each refuses the other's version.
type Library string

// The libraries.
const (
	NCCL Library = "NCCL"
	RCCL Library = "RCCL"
)

// Version is that of the system element.
func (l Library) Version() string {
	if l == RCCL {
		return "2"
	}
	return "1"
}

// SwitchClass is the PCI class of a bridge.
const SwitchClass = "0x060400"

// GuessMark begins the comment of a file that rests on a guess.
const GuessMark = "GUESS: "

// Format writes an element in the subset of XML that NCCL parses. encoding/xml
// cannot close a tag in itself, and lets control characters into comments.
func Format(e *topo.Element) string {
	var out strings.Builder
	writeElement(&out, e, "")
	return out.String()
}

var markup = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;")

func writeElement(out *strings.Builder, e *topo.Element, indent string) {
	for _, comment := range e.Comments {
		out.WriteString(indent + "<!-- " + topo.EscapeComment(topo.Printable(strings.Join(strings.Fields(comment), " "))) + " -->\n")
	}
	out.WriteString(indent + "<" + e.Name)
	for _, attr := range e.Attrs {
		out.WriteString(" " + attr.Key + `="` + markup.Replace(topo.Printable(attr.Value)) + `"`)
	}
	if len(e.Children) == 0 {
		out.WriteString("/>\n")
		return
	}
	out.WriteString(">\n")
	for _, child := range e.Children {
		writeElement(out, child, indent+"  ")
	}
	out.WriteString(indent + "</" + e.Name + ">\n")
}
