package topo

import (
	"strings"

	"weft/internal/gdr"
)

// SwitchClass is the PCI class of a bridge.
const SwitchClass = "0x060400"

// FileVersion is that of the system element for NCCL or, on AMD GPUs, RCCL. Each refuses the other's.
func FileVersion(gpus gdr.Vendor) string {
	if gpus == gdr.AMD {
		return "2"
	}
	return "1"
}

// Format writes an element in the subset of XML that NCCL parses. encoding/xml
// cannot close a tag in itself, and lets control characters into comments.
func Format(e *Element) string {
	var out strings.Builder
	writeElement(&out, e, "")
	return out.String()
}

// Escape spells an attribute's value as Format does.
var Escape = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;").Replace

func writeElement(out *strings.Builder, e *Element, indent string) {
	for _, comment := range e.Comments {
		out.WriteString(indent + "<!-- " + EscapeComment(Printable(strings.Join(strings.Fields(comment), " "))) + " -->\n")
	}
	out.WriteString(indent + "<" + e.Name)
	for _, attr := range e.Attrs {
		out.WriteString(" " + attr.Key + `="` + Escape(Printable(attr.Value)) + `"`)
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
