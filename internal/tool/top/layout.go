package top

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Size bounds an output. Zero sets no bound.
type Size struct{ Width, Height int }

// section is lines that belong together. The first is its heading.
type section struct {
	lines []string
	// worth says which section goes first when the screen is too small. One of zero is never cut.
	worth int
	most  int // lines shown; zero for all
}

// fit lays sections out. The longest give way first, and then those of least worth go.
func fit(sections []section, size Size) []string {
	const fewest = 3 // a heading, a row and the count of the rest
	sections = slices.DeleteFunc(sections, func(s section) bool { return len(s.lines) == 0 })
	for most := size.Height; size.Height > 0 && height(sections) > size.Height; most-- {
		if most < fewest {
			least := slices.MinFunc(sections, func(a, b section) int { return cmp.Compare(uint(a.worth-1), uint(b.worth-1)) }).worth
			if least == 0 {
				break
			}
			sections, most = slices.DeleteFunc(sections, func(s section) bool { return s.worth == least }), max(size.Height, fewest)
		}
		for i := range sections {
			if sections[i].worth > 0 {
				sections[i].most = most
			}
		}
	}
	lines := join(sections)
	if size.Height > 0 {
		lines = lines[:min(len(lines), size.Height)]
	}
	for i, line := range lines {
		if runes := []rune(line); size.Width > 0 && len(runes) > size.Width {
			mark := "..."[:min(size.Width-1, 3)] // so that a number that is cut does not pass for whole
			lines[i] = string(runes[:size.Width-len(mark)]) + mark
		}
	}
	return lines
}

func (s section) height() int { return min(len(s.lines), cmp.Or(s.most, len(s.lines))) }

func height(sections []section) int {
	sum := len(sections) - 1
	for _, s := range sections {
		sum += s.height()
	}
	return sum
}

func join(sections []section) (lines []string) {
	for i, s := range sections {
		if i > 0 {
			lines = append(lines, "")
		}
		lines = append(lines, s.shown()...)
	}
	return lines
}

// shown cuts between rows where it can. A row that is wrapped goes on in indented lines.
func (s section) shown() []string {
	if s.height() == len(s.lines) {
		return s.lines
	}
	continues := func(line string) bool { return strings.HasPrefix(line, " ") }
	end := s.height() - 1
	for start := end; start > 1; start-- {
		if !continues(s.lines[start]) {
			end = start
			break
		}
	}
	if hidden := len(slices.DeleteFunc(slices.Clone(s.lines[end:]), continues)); hidden > 0 {
		return append(s.lines[:end:end], fmt.Sprintf("(%d more)", hidden))
	}
	return s.lines[:end+1]
}

// AsText ends each line.
func AsText(lines []string) string { return strings.Join(lines, "\n") + "\n" }
