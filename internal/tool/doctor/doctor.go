// Package doctor says what weft and NCCL will use on a host, and what is wrong.
// It decides nothing itself that the plugin decides: it calls the plugin's code,
// and reads what the plugin library logged when it was started. A running host and
// its snapshot go through the same steps.
package doctor

import (
	"slices"

	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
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

	settings   config.Settings
	gpus       gdr.Host
	machine    *topotool.Machine
	interfaces []netif.Interface
	devices    []rdma.Device
	ports      []rdma.Choice // those that open
	gdrResults []gdr.Result  // one for each
	// cited has the messages that findings rest on, which the plugin's log need not repeat.
	cited []string
}

// Check checks a host by its files and its facts.
func Check(root sysroot.Root, facts probe.Facts) Report {
	c := checker{
		Report: Report{Host: facts.Host, Release: facts.Release, Findings: finding.List{}},
		root:   root, facts: facts, rccl: probe.UsesRCCL(root), devices: rdma.ListDevices(root), machine: topotool.ReadMachine(root),
	}
	c.checkSettings()
	c.gpus = gdr.Inspect(root, c.settings)
	c.checkPlugin()
	c.checkPresets()
	c.checkInterfaces()
	c.checkPorts()
	file := c.checkTopologyFile()
	c.checkGPUDirect(c.checkTopology(file))
	c.checkStandbys(file)
	c.checkLimits()
	c.checkStartUp()
	return c.Report
}

func (c *checker) cite(f finding.Finding, messages ...string) {
	for _, message := range messages {
		c.cited = append(c.cited, message)
		c.Findings.Add(f.Citing(message))
	}
}

// shown formats a variable, with the file that it comes from.
func (c *checker) shown(name string) string {
	variable, isSet := c.facts.Env[name]
	switch preset, isPreset := c.facts.Weft.Preset(name); {
	case isPreset:
		return config.Show(name, preset.Value) + " from weft"
	case !isSet:
		return name + " is not set"
	case variable.Source == config.FromEnvironment:
		return config.Show(name, variable.Value)
	}
	return config.Show(name, variable.Value) + " from " + variable.Source
}

// value is what NCCL reads once the plugin has started.
func (c *checker) value(name string) string {
	if preset, isPreset := c.facts.Weft.Preset(name); isPreset {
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
