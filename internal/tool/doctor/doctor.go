// Package doctor says what weft and NCCL will use on a host, and what is amiss.
// It decides nothing itself that the plugin decides: it calls the plugin's code,
// and reads what the plugin library said when it was started. A running host and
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

// examination is the state that the checks share. Each may use what those before it found.
type examination struct {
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
	verdicts   []gdr.Result  // one for each
	// cited has the messages that findings rest on, which the plugin's log need not repeat.
	cited []string
}

// Examine judges a host by its files and its facts.
func Examine(root sysroot.Root, facts probe.Facts) Report {
	e := examination{
		Report: Report{Host: facts.Host, Release: facts.Release, Findings: finding.List{}},
		root:   root, facts: facts, rccl: probe.UsesRCCL(root), devices: rdma.ListDevices(root), machine: topotool.ReadMachine(root),
	}
	e.checkSettings()
	e.gpus = gdr.Inspect(root, e.settings)
	e.checkPlugin()
	e.checkInterfaces()
	e.checkPorts()
	file := e.checkTopologyFile()
	e.checkGPUDirect(e.checkTopology(file))
	e.checkStandbys(file)
	e.checkLimits()
	e.checkStartUp()
	return e.Report
}

func (e *examination) cite(f finding.Finding, messages ...string) {
	for _, message := range messages {
		e.cited = append(e.cited, message)
		e.Findings.Add(f.Citing(message))
	}
}

// shown formats a variable, with the file that it comes from.
func (e *examination) shown(name string) string {
	variable, isSet := e.facts.Env[name]
	switch {
	case !isSet:
		return name + " is not set"
	case variable.Source == config.FromEnvironment:
		return config.Show(name, variable.Value)
	}
	return config.Show(name, variable.Value) + " from " + variable.Source
}

func (e *examination) value(name string) string { return e.facts.Env[name].Value }

// library is the collective library that the host's GPUs call for.
func (e *examination) library() string {
	if e.rccl {
		return "RCCL"
	}
	return "NCCL"
}

func (e *examination) deviceOf(port rdma.Choice) rdma.Device {
	return e.devices[slices.IndexFunc(e.devices, func(d rdma.Device) bool { return d.Name == port.Device })]
}
