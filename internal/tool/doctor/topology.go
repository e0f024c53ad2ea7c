package doctor

import (
	"cmp"
	"fmt"
	"os"

	"weft/internal/advice"
	"weft/internal/config"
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
	if own, err := topo.Parse([]byte(c.facts.Weft.Topology)); err == nil && c.use != onlyProfiler {
		c.describe(topicTopology, "a file that weft writes, completed from sysfs")
		return own
	}
	name := topologyFile(c.facts)
	data, err := readXML(c.root, c.facts, name)
	if err != nil && c.facts.TopologyFile == "" || name == os.DevNull {
		c.describe(topicTopology, "from sysfs, with no topology file")
		return nil
	} else if err != nil {
		c.describe(topicTopology, "from sysfs: the topology file cannot be read")
		c.Findings.Add(finding.Finding{
			Severity: finding.Problem, ID: "topology-missing", Title: c.library() + " will get nothing from the topology file, and give no warning",
			Evidence: []string{fmt.Sprintf("%s: %v", c.shown(topo.EnvFile), err)},
			Cure:     c.spell(c.missingFileCure()),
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

// missingFileCure looks for the file that a mistyped value stands for.
func (c *checker) missingFileCure() advice.Cure {
	if raw := c.value(topo.EnvFile); config.Clean(raw) != raw {
		return advice.Write(topo.EnvFile, config.Clean(raw))
	}
	return advice.Unset(topo.EnvFile).Between("correct the path, mount the file in the container, or ", "")
}
