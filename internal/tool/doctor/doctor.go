// Package doctor says what weft and NCCL will use on a host, and what is wrong.
// It decides nothing itself that the plugin decides: it calls the plugin's code,
// and reads the record that the plugin library keeps of its start-up. A running host and
// its snapshot go through the same steps.
package doctor

import (
	"cmp"
	"slices"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/platform"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
	topotool "weft/internal/tool/topo"
)

// checker is the state that the checks share. Each may use what those before it found.
type checker struct {
	Report
	root  sysroot.Root
	facts probe.Facts
	rccl  bool

	use        use
	settings   config.Settings
	gpus       gdr.Host
	machine    *topotool.Machine
	interfaces []netif.Interface
	devices    []rdma.Device
	ports      []rdma.Choice // those that open
	gdrResults []gdr.Result  // one for each
}

// Check checks a host by its files and its facts.
func Check(root sysroot.Root, facts probe.Facts) Report {
	c := checker{
		Report: Report{Host: facts.Host, Release: facts.Release, Findings: finding.List{}},
		root:   root, facts: facts, rccl: probe.UsesRCCL(root), devices: rdma.ListDevices(root), machine: topotool.ReadMachine(root),
	}
	c.checkPlugin()
	c.checkSettings()
	c.gpus = gdr.Inspect(root, c.settings)
	c.checkPresets()
	c.checkInterfaces()
	c.checkPorts()
	file := c.checkTopologyFile()
	c.checkGPUDirect(c.checkTopology(file))
	c.checkStandbys(file)
	c.checkJob()
	c.checkLimits()
	c.checkStartUp()
	return c.Report
}

// cite adds f for each notice, with the notice's cure if that has one.
func (c *checker) cite(f finding.Finding, notices ...advice.Notice) {
	for _, notice := range notices {
		cited := f
		cited.Evidence, cited.Cure = append(slices.Clone(f.Evidence), notice.Text), cmp.Or(c.spell(notice.Cure), f.Cure)
		c.Findings.Add(cited)
	}
}

// addIfAny adds f if there is evidence for it.
func (c *checker) addIfAny(f finding.Finding, evidence ...string) {
	if f.Evidence = evidence; len(evidence) > 0 {
		c.Findings.Add(f)
	}
}

func (c *checker) spell(cure advice.Cure) string { return c.facts.Origins().Spell(cure) }

// hasProblem reports whether there is one with any of the IDs.
func (c *checker) hasProblem(ids ...string) bool {
	return slices.ContainsFunc(c.Findings, func(f finding.Finding) bool { return f.Severity == finding.Problem && slices.Contains(ids, f.ID) })
}

func (c *checker) preset(name string) (preset platform.Preset, found bool) {
	preset, found = c.facts.Weft.Startup.Preset(name)
	return preset, found && c.use != onlyProfiler
}

// shown formats a variable, with the file that it comes from.
func (c *checker) shown(name string) string {
	variable, isSet := c.facts.Env[name]
	switch preset, isPreset := c.preset(name); {
	case isPreset:
		return config.Show(name, preset.Value) + " from weft"
	case !isSet:
		return name + " is not set"
	case c.facts.Origins().Place(name) == "":
		return config.Show(name, variable.Value)
	}
	return config.Show(name, variable.Value) + " from " + c.facts.Origins().Place(name)
}

// value is what NCCL reads once the plugin has started.
func (c *checker) value(name string) string {
	if preset, isPreset := c.preset(name); isPreset {
		return preset.Value
	}
	return c.facts.Env[name].Value
}

// library is the collective library that the host's GPUs call for.
func (c *checker) library() string {
	if c.rccl {
		return "RCCL"
	}
	return "NCCL"
}

func (c *checker) deviceOf(port rdma.Choice) rdma.Device {
	return c.devices[slices.IndexFunc(c.devices, func(d rdma.Device) bool { return d.Name == port.Device })]
}
