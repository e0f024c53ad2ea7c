package topo

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/host/topo"
	"weft/internal/tool/finding"
)

const (
	cureByFix      = "weft topo check --fix repairs this"
	cureByGenerate = "make the file anew with weft topo generate"
)

// Report is the result of a check. Its text is safe to print.
type Report struct {
	Findings finding.List
	// File is the file with every possible repair, or nil if it cannot be read.
	File *topo.Element
	// Loads is false if NCCL would refuse the file as it is.
	Loads bool
}

// Failed reports whether NCCL fails, or does not do what the file is there for.
func (r Report) Failed() bool { return r.Findings.Count(finding.Problem) > 0 }

// CheckFile is Check for a file that may not be there.
func CheckFile(name string, m *Machine, library Library) Report {
	data, err := topo.ReadFile(name)
	if err == nil {
		return Check(data, m, library)
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		problem := topo.Printable(err.Error()) + "; " + string(library) + " would carry on without the file, and without a warning"
		return Report{Loads: true, Findings: wholeFile("missing", problem, "correct the path, or mount the file in the container")}
	}
	return unreadable(err)
}

// Check checks a topology file against the library's parser and, unless m is nil, a machine.
func Check(data []byte, m *Machine, library Library) Report {
	if len(bytes.TrimSpace(data)) == 0 {
		problem := "the file is empty, as after a failed command; " + string(library) + " would carry on without it"
		return Report{Loads: true, Findings: wholeFile("empty", problem, cureByGenerate)}
	}
	file, err := topo.Parse(data)
	if err != nil {
		return unreadable(err)
	}
	c := checker{machine: m, library: library, Report: Report{File: file}, listed: map[findingKind]int{}, invented: map[topo.BusID]topo.BusID{}}
	for _, flaw := range topo.CheckSyntax(data) {
		c.addRepaired(finding.Problem, flaw.ID, &topo.Element{Line: flaw.Line}, flaw.String())
	}
	c.Loads = len(c.Findings) == 0
	c.checkNames(file, "")
	c.checkVersion()
	c.checkGuess()
	c.checkBusIDs()
	for e := range file.All() {
		switch e.Name {
		case "cpu":
			c.checkCPU(e)
		case "pci":
			c.checkLink(e)
		}
	}
	if m != nil {
		c.checkAgainstMachine()
	}
	c.checkLimits()
	slices.SortStableFunc(c.Findings, func(a, b finding.Finding) int { return cmp.Compare(a.Line, b.Line) })
	return c.Report
}

func unreadable(err error) Report {
	problem := "not a topology file: " + topo.Printable(err.Error())
	return Report{Findings: wholeFile("unreadable", problem, "correct it, or "+cureByGenerate)}
}

func wholeFile(id, problem, cure string) finding.List {
	return finding.List{{Severity: finding.Problem, ID: id, Title: problem, Cure: cure}}
}

type checker struct {
	Report
	machine *Machine
	library Library
	listed  map[findingKind]int
	// invented has the new address of each switch that had a device's.
	invented map[topo.BusID]topo.BusID
}

// maxOfAKind keeps the check of a large file quick, and its report readable.
const maxOfAKind = 100

type findingKind struct {
	id       string
	severity finding.Severity
	repaired bool
}

func (c *checker) list(f finding.Finding) {
	kind := findingKind{f.ID, f.Severity, f.Repaired}
	if c.listed[kind]++; c.listed[kind] <= maxOfAKind {
		c.Findings = append(c.Findings, f)
	}
}

func (c *checker) add(severity finding.Severity, id string, e *topo.Element, problem, cure string) {
	c.list(finding.Finding{Severity: severity, ID: id, Title: problem, Cure: cure, Line: e.Line})
}

func (c *checker) addRepaired(severity finding.Severity, id string, e *topo.Element, problem string) {
	c.list(finding.Finding{Severity: severity, ID: id, Title: problem, Cure: cureByFix, Line: e.Line, Repaired: true})
}

// childrenOf has the elements that NCCL or RCCL reads inside each other.
var childrenOf = map[string][]string{
	"":       {"system"},
	"system": {"cpu"},
	"cpu":    {"pci", "nic"},
	"pci":    {"pci", "gpu", "nic", "pcilink"},
	"gpu":    {"nvlink", "c2c", "xgmi"},
	"nic":    {"net"},
}

// checkNames reports the elements that NCCL skips, and lower-cases the others.
func (c *checker) checkNames(e *topo.Element, parent string) {
	name := strings.ToLower(e.Name)
	if !slices.Contains(childrenOf[parent], name) {
		severity := finding.Warning
		if e.Holds("pci") || childrenOf[name] != nil {
			severity = finding.Problem
		}
		c.add(severity, "skipped", e, fmt.Sprintf("NCCL skips %s inside %s, with all that it holds", config.Quote(e.Name), parent),
			"nest the elements as system, cpu, pci")
		return
	}
	c.lowerCase(e, &e.Name)
	for i := range e.Attrs {
		c.lowerCase(e, &e.Attrs[i].Key)
	}
	for _, child := range e.Children {
		c.checkNames(child, name)
	}
}

func (c *checker) lowerCase(e *topo.Element, name *string) {
	if lower := strings.ToLower(*name); lower != *name {
		c.addRepaired(finding.Problem, "upper-case", e, "NCCL knows "+config.Quote(*name)+" only in lower case")
		*name = lower
	}
}

func (c *checker) checkVersion() {
	if version := c.File.Get("version"); version != c.library.Version() {
		c.Loads = false
		c.addRepaired(finding.Problem, "version", c.File, fmt.Sprintf("the version is %s, and %s takes only %s (NCCL's is 1, RCCL's 2)",
			config.Quote(version), c.library, c.library.Version()))
		c.File.Set("version", c.library.Version())
	}
}

func (c *checker) checkGuess() {
	if slices.ContainsFunc(c.File.Comments, func(comment string) bool { return strings.HasPrefix(strings.TrimSpace(comment), GuessMark) }) {
		c.add(finding.Warning, "guess", &topo.Element{}, "the file says that its pairs are a guess", cureByGenerate+" on the hypervisor")
	}
}

func (c *checker) checkBusIDs() {
	firstUse := map[topo.BusID]*topo.Element{}
	for e := range c.File.All() {
		if e.Name != "pci" {
			continue
		}
		typed := e.Get("busid")
		id, err := ParseBusID(typed)
		if err != nil {
			c.add(finding.Problem, "busid", e, "the busid "+err.Error(), "take the address from lspci -D")
			continue
		}
		if string(id) != typed {
			c.addRepaired(finding.Problem, "busid-spelling", e, fmt.Sprintf("NCCL compares bus ids as text, so %s does not match %s", config.Quote(typed), id))
			e.Set("busid", string(id))
		}
		switch first, seen := firstUse[id]; {
		case !seen:
			firstUse[id] = e
		case first.Holds("pci") && e.Holds("pci"):
			c.add(finding.Warning, "duplicate", e, fmt.Sprintf("the switch %s is also on line %d, and %s takes the two for separate switches", id, first.Line, c.library),
				"if it is one switch, put all its devices in one element")
		case first.Holds("pci") && e.Holds("nic"): // which is found by its name
			c.add(finding.Warning, "duplicate", e, fmt.Sprintf("the NIC %s has the address of the switch on line %d", id, first.Line), "list each address once")
		default:
			c.add(finding.Problem, "duplicate", e, fmt.Sprintf("%s is also on line %d, and %s takes only that one", id, first.Line, c.library), "list each address once")
		}
	}
}

func (c *checker) checkLink(e *topo.Element) {
	if speed := e.Get("link_speed"); speed != "" && topo.SpeedAsNCCL(speed) == 0 {
		problem := "NCCL takes link_speed " + config.Quote(speed) + " as 8 GT/s"
		if intended := (topo.Link{GTs: topo.ParseSpeed(speed)}); intended.GTs != 0 {
			c.addRepaired(finding.Warning, "link-speed", e, problem)
			e.Set("link_speed", intended.Speed())
		} else {
			c.add(finding.Warning, "link-speed", e, problem, `write the real speed, as in "16.0 GT/s PCIe"`)
		}
	}
	if width := e.Get("link_width"); topo.ParseWidth(width) == 0 && width != "" && width != "0" {
		problem := "link_width " + config.Quote(width) + " is not a number of lanes"
		if intended := strings.Trim(width, " xX"); topo.ParseWidth(intended) != 0 {
			c.addRepaired(finding.Warning, "link-width", e, problem)
			e.Set("link_width", intended)
		} else {
			c.add(finding.Warning, "link-width", e, problem, `write the real width, as in "16"`)
		}
	}
}
