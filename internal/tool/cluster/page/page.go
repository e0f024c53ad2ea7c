// Package page shows the report of a cluster's check as one HTML page, which has no script and loads nothing.
package page

import (
	"cmp"
	_ "embed" // the template and its style
	"fmt"
	"html/template"
	"io"
	"slices"
	"strconv"
	"strings"

	"weft/internal/log"
	"weft/internal/tool/cluster"
	"weft/internal/tool/cluster/judge"
	"weft/internal/tool/finding"
)

// Limits that keep a page readable however much is wrong. The JSON report has everything.
const (
	// fewTrials are all listed. Of more, only those that were not good are, up to mostTrials.
	fewTrials, mostTrials = 32, 200
	// A finding folds away its evidence past this many lines.
	openEvidence = 6
)

var (
	//go:embed page.tmpl
	markup string
	//go:embed page.css
	style template.CSS

	layout = template.Must(template.New("page").Funcs(template.FuncMap{
		// The template escapes markup. This also shows the characters that would hide or reorder text.
		"text":    log.Printable,
		"join":    strings.Join,
		"counted": finding.Counted,
		"meaning": func(o judge.Outcome) string { return signOf(o).Meaning },
		"open":    func(lines []string) []string { return lines[:min(len(lines), openEvidence)] },
		"folded":  func(lines []string) []string { return lines[min(len(lines), openEvidence):] },
	}).Parse(markup))
)

// view is what the template shows.
type view struct {
	cluster.Report
	Style              template.CSS
	Unit               unit
	Problems, Warnings int
	NICMap             nicMap
	PairMap            grid
	Shades             []shade
	Signs              []sign
	Trials             []cluster.Link
	AllTrials          bool
	TrialsLeftOut      int
}

// Write writes the page.
func Write(out io.Writer, report cluster.Report) error {
	report.Hosts = markMTUs(report.Hosts)
	u := unitFor(report.Rails)
	v := view{Report: report, Style: style, Unit: u, NICMap: mapNICs(report, u), PairMap: mapPairs(report, u), Shades: shades, Signs: signsIn(report)}
	for _, f := range report.Findings {
		switch f.Severity {
		case finding.Problem:
			v.Problems++
		case finding.Warning:
			v.Warnings++
		}
	}
	v.Trials, v.AllTrials = slices.Clone(report.Links), len(report.Links) <= fewTrials
	if !v.AllTrials {
		v.Trials = slices.DeleteFunc(v.Trials, func(l cluster.Link) bool { return l.Outcome == judge.Good })
	}
	slices.SortStableFunc(v.Trials, func(a, b cluster.Link) int { return compareOutcomes(a.Outcome, b.Outcome) })
	v.TrialsLeftOut = max(0, len(v.Trials)-mostTrials)
	v.Trials = v.Trials[:len(v.Trials)-v.TrialsLeftOut]
	return layout.Execute(out, v)
}

// Verdict is the page's heading.
func (v view) Verdict() string {
	hosts := finding.Counted(len(v.Hosts), "host")
	unsure := 0
	for _, host := range v.Hosts {
		for _, nic := range host.NICs {
			if nic.Outcome == judge.Unsure {
				unsure++
			}
		}
	}
	switch {
	case len(v.BadHosts) > 0:
		return fmt.Sprintf("Leave out %d of %s", len(v.BadHosts), hosts)
	case v.Problems > 0:
		return "The check of " + hosts + " failed"
	case v.Warnings > 0:
		return "No problems on " + hosts + ", but " + finding.Counted(v.Warnings, "warning")
	case unsure > 0:
		return "No problems on " + hosts + ", but the speed of " + finding.Counted(unsure, "NIC") + " was not judged"
	}
	return hosts + " passed"
}

var worstFirst = slices.Concat(judge.Faults, []judge.Outcome{judge.Untried, judge.Unsure, judge.Good})

func compareOutcomes(a, b judge.Outcome) int {
	return cmp.Compare(slices.Index(worstFirst, a), slices.Index(worstFirst, b))
}

// unit is that of all rates on a page.
type unit struct {
	Name    string
	perGbps float64
}

func unitFor(rails []cluster.Rail) unit {
	if slices.ContainsFunc(rails, func(r cluster.Rail) bool { return r.TypicalGbps >= 1 }) {
		return unit{"Gb/s", 1}
	}
	return unit{"Mb/s", 1000}
}

// Rate gives about three digits. Zero was not measured.
func (u unit) Rate(gbps float64) string {
	value, decimals := gbps*u.perGbps, 0
	switch {
	case value == 0:
		return "–"
	case value < 0.1:
		decimals = 3
	case value < 10:
		decimals = 2
	case value < 100:
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}
