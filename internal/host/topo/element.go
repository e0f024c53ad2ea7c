package topo

import (
	"iter"
	"slices"
	"strings"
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

// Attr is an attribute.
type Attr struct{ Key, Value string }

// Element is an element of a topology file. The outermost one is system.
type Element struct {
	Name     string
	Attrs    []Attr
	Children []*Element
	Comments []string // those just before it
	Line     int
}

// Lookup returns an attribute.
func (e *Element) Lookup(key string) (value string, found bool) {
	for _, attr := range e.Attrs {
		if attr.Key == key {
			return attr.Value, true
		}
	}
	return "", false
}

// Get returns an attribute, or nothing.
func (e *Element) Get(key string) string {
	value, _ := e.Lookup(key)
	return value
}

// Set changes or adds an attribute.
func (e *Element) Set(key, value string) {
	if i := slices.IndexFunc(e.Attrs, func(a Attr) bool { return a.Key == key }); i >= 0 {
		e.Attrs[i].Value = value
	} else {
		e.Attrs = append(e.Attrs, Attr{key, value})
	}
}

// Add appends a child and returns it.
func (e *Element) Add(name string, attrs ...Attr) *Element {
	child := &Element{Name: name, Attrs: attrs}
	e.Children = append(e.Children, child)
	return child
}

// All yields the element and everything inside it.
func (e *Element) All() iter.Seq[*Element] {
	return func(yield func(*Element) bool) { e.walk(yield) }
}

func (e *Element) walk(yield func(*Element) bool) bool {
	return yield(e) && !slices.ContainsFunc(e.Children, func(child *Element) bool { return !child.walk(yield) })
}

func (e *Element) holds(name string) bool {
	return slices.ContainsFunc(e.Children, func(child *Element) bool { return child.Name == name })
}

// String writes the element in the subset of XML that NCCL parses. encoding/xml
// cannot close a tag in itself, and lets control characters into comments.
func (e *Element) String() string {
	var out strings.Builder
	e.write(&out, "")
	return out.String()
}

var markup = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;")

func (e *Element) write(out *strings.Builder, indent string) {
	for _, comment := range e.Comments {
		out.WriteString(indent + "<!-- " + withoutDashes(Printable(strings.Join(strings.Fields(comment), " "))) + " -->\n")
	}
	out.WriteString(indent + "<" + e.Name)
	for _, attr := range e.Attrs {
		out.WriteString(" " + attr.Key + `="` + markup.Replace(Printable(attr.Value)) + `"`)
	}
	if len(e.Children) == 0 {
		out.WriteString("/>\n")
		return
	}
	out.WriteString(">\n")
	for _, child := range e.Children {
		child.write(out, indent+"  ")
	}
	out.WriteString(indent + "</" + e.Name + ">\n")
}

// withoutDashes parts the double dashes that XML forbids in a comment.
func withoutDashes(comment string) string {
	for strings.Contains(comment, "--") {
		comment = strings.ReplaceAll(comment, "--", "- -")
	}
	return comment
}
