package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
	topotool "weft/internal/tool/topo"
)

// checkTopology returns the PCI tree as NCCL will see it.
func (c *checker) checkTopology(file *topo.Element) *topo.View {
	view := c.machine.View(file)
	for _, f := range topotool.CheckTree(c.machine, view) {
		c.addTopologyFinding(f, "NCCL's picture of the PCI tree will slow the job", "")
	}
	return view
}

// checkTopologyFile returns the file as NCCL reads it, or nil if NCCL gets nothing from it.
func (c *checker) checkTopologyFile() *topo.Element {
	if own, err := topo.Parse([]byte(c.facts.Weft.Topology)); err == nil {
		c.describe(topicTopology, "a file that weft writes, completed from sysfs")
		return own
	}
	name := topologyFile(c.facts)
	data, err := readTopology(c.root, name)
	if err != nil && c.facts.TopologyFile == "" {
		c.describe(topicTopology, "from sysfs, with no topology file")
		return nil
	} else if err != nil {
		c.describe(topicTopology, "from sysfs: the topology file cannot be read")
		c.Findings.Add(finding.Finding{
			Severity: finding.Problem, ID: "topology-missing", Title: c.library() + " will carry on without the topology file, and without a warning",
			Evidence: []string{fmt.Sprintf("%s: %v", c.shown(topo.EnvFile), err)},
			Cure:     "Correct the path, or mount the file in the container",
		})
		return nil
	}
	report := topotool.Check(data, c.machine, topotool.Library(c.library()))
	for _, f := range report.Findings {
		c.addTopologyFinding(f, "the topology file does not do its job", config.Quote(name))
	}
	if !report.Loads {
		c.describe(topicTopology, "%s, which %s will refuse", name, c.library())
		return nil
	}
	c.describe(topicTopology, "%s, completed from sysfs", name)
	unrepaired, _ := topo.Parse(data) // Check has parsed it already
	return unrepaired
}

// addTopologyFinding gathers findings under one title, with their own titles as the evidence.
func (c *checker) addTopologyFinding(f finding.Finding, title, file string) {
	evidence := f.Title
	if file != "" && f.Line > 0 {
		file += fmt.Sprintf(", line %d", f.Line)
	}
	if file != "" {
		evidence = file + ": " + evidence
	}
	c.Findings.Add(finding.Finding{Severity: f.Severity, ID: "topology-" + f.ID, Title: title, Evidence: []string{evidence}, Cure: f.Cure})
}

func topologyFile(facts probe.Facts) string { return cmp.Or(facts.TopologyFile, topo.DefaultFile) }

// readTopology puts a remark in place of a file of some other kind, so that none of it gets into a report or a snapshot.
func readTopology(root sysroot.Root, name string) ([]byte, error) {
	const otherKind = "a file of another kind\n"
	info, err := root.Stat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fs.ErrNotExist
	case err == nil && !info.Mode().IsRegular():
		return []byte(otherKind), nil
	}
	file, err := root.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := topo.ReadAll(file)
	text := strings.ToLower(strings.TrimSpace(topo.Text(data)))
	if text != "" && !strings.Contains(text, "<system") && !strings.Contains(text, "<pci") {
		data = []byte(otherKind)
	}
	return data, err
}
