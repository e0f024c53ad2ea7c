package topo

import (
	"fmt"
	"slices"
)

// Severity is how much a finding matters.
type Severity string

// The severities.
const (
	// Error means that NCCL fails, or does not do what the file is there for.
	Error Severity = "error"
	// Warning means that NCCL runs, perhaps slower than it could.
	Warning Severity = "warning"
)

// Finding is one thing that is wrong. Its text is safe to print.
type Finding struct {
	Severity Severity `json:"severity"`
	Code     string   `json:"code"` // stable, for programs
	Line     int      `json:"line,omitempty"`
	Problem  string   `json:"problem"`
	Cure     string   `json:"cure"`
	// Repaired is true if Report.File no longer has the problem.
	Repaired bool `json:"repaired"`
}

func (f Finding) String() string {
	if f.Line == 0 {
		return f.Problem
	}
	return fmt.Sprintf("line %d: %s", f.Line, f.Problem)
}

// Report is the result of a check.
type Report struct {
	Findings []Finding
	// File is the file with every possible repair, or nil if it cannot be read.
	File *Element
	// Loads is false if NCCL would refuse the file as it is.
	Loads bool
}

// Failed reports whether any finding is an error.
func (r Report) Failed() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Error })
}
