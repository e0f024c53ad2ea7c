// Package finding describes one thing that is wrong with a host or a file, and prints it.
package finding

import (
	"cmp"
	"fmt"
	"slices"
)

// Severity says how much a finding matters.
type Severity string

// The severities.
const (
	Problem Severity = "problem" // a job would fail, or run without weft, its RDMA NICs or its topology file
	Warning Severity = "warning" // a job would run, perhaps slowly or not as meant
	Note    Severity = "note"
)

var mostSevereFirst = []Severity{Problem, Warning, Note}

// Finding is one thing that is wrong. Its JSON is that of weft doctor.
type Finding struct {
	Severity Severity `json:"severity"`
	// ID names the kind of finding, for scripts.
	ID       string   `json:"id"`
	Title    string   `json:"title"`
	Evidence []string `json:"evidence"`
	Cure     string   `json:"cure"`

	// Line is the line of the file that the finding is about, or 0.
	Line int `json:"-"`
	// Repaired says that the check has removed the cause from its copy of the file.
	Repaired bool `json:"-"`
}

func (f Finding) String() string {
	if f.Line == 0 {
		return f.Title
	}
	return fmt.Sprintf("line %d: %s", f.Line, f.Title)
}

// List is a set of findings.
type List []Finding

// Add merges a finding into one that differs only in its evidence, as a host's NICs tend to fail alike.
// It keeps the most severe first.
func (l *List) Add(f Finding) {
	for i, known := range *l {
		if known.Severity == f.Severity && known.Title == f.Title && known.Cure == f.Cure {
			fresh := slices.DeleteFunc(slices.Clone(f.Evidence), func(line string) bool { return slices.Contains(known.Evidence, line) })
			(*l)[i].Evidence = slices.Concat(known.Evidence, fresh)
			return
		}
	}
	*l = append(*l, f)
	slices.SortStableFunc(*l, func(a, b Finding) int {
		return cmp.Compare(slices.Index(mostSevereFirst, a.Severity), slices.Index(mostSevereFirst, b.Severity))
	})
}

// Count counts the findings of one severity.
func (l List) Count(severity Severity) (count int) {
	for _, f := range l {
		if f.Severity == severity {
			count++
		}
	}
	return count
}

// Counted puts a number before a noun.
func Counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
