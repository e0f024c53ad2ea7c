package topo

import (
	"iter"
	"slices"
)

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

// Holds reports whether the element has a child of that name.
func (e *Element) Holds(name string) bool {
	return slices.ContainsFunc(e.Children, func(child *Element) bool { return child.Name == name })
}
