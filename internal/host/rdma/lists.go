package rdma

import (
	"fmt"
	"strings"

	"weft/internal/advice"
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
	notices []advice.Notice
	ports   map[string][]Port
}

func (g *grouped) add(port Port, notice advice.Notice) {
	if g.ports == nil {
		g.ports = map[string][]Port{}
	}
	if g.ports[notice.Error()] == nil {
		g.notices = append(g.notices, notice)
	}
	g.ports[notice.Error()] = append(g.ports[notice.Error()], port)
}

// all puts the ports before each notice.
func (g *grouped) all() (notices []advice.Notice) {
	for _, notice := range g.notices {
		notice.Text = list(g.ports[notice.Error()]) + ": " + notice.Text
		notices = append(notices, notice)
	}
	return notices
}

func portNotice(cure advice.Cure, format string, args ...any) advice.Notice {
	return advice.Notice{Kind: advice.Port, Text: fmt.Sprintf(format, args...), Cure: cure}
}
