package rdma

import (
	"fmt"
	"strings"
)

// maxListed keeps a message within one log line on a host with many virtual functions.
const maxListed = 16

func keep[T any](items []T, wanted func(T) bool) []T {
	var kept []T
	for _, item := range items {
		if wanted(item) {
			kept = append(kept, item)
		}
	}
	return kept
}

func list[T fmt.Stringer](items []T) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.String()
	}
	return brief(texts, ", ")
}

func brief(texts []string, separator string) string {
	switch {
	case len(texts) == 0:
		return "none"
	case len(texts) > maxListed:
		return fmt.Sprintf("%s and %d more", strings.Join(texts[:maxListed], separator), len(texts)-maxListed)
	}
	return strings.Join(texts, separator)
}

// grouped says each thing once, however many ports it is true of.
type grouped struct {
	texts []string
	ports map[string][]Port
}

func (g *grouped) add(port Port, text string) {
	if g.ports == nil {
		g.ports = map[string][]Port{}
	}
	if g.ports[text] == nil {
		g.texts = append(g.texts, text)
	}
	g.ports[text] = append(g.ports[text], port)
}

func (g *grouped) lines() []string {
	var lines []string
	for _, text := range g.texts {
		lines = append(lines, list(g.ports[text])+": "+text)
	}
	return lines
}
