package doctor

import (
	"cmp"
	"slices"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/rdma"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// checkStartUp reports what the plugin library itself did, as far as no other check has.
func (c *checker) checkStartUp() {
	if !c.facts.Probed {
		return
	}
	c.describe(topicLibraries, "%s", c.describeLibrary("libfabric", c.facts.Libraries.Libfabric))
	c.describe(topicLibraries, "%s", c.describeLibrary("rdma-core", c.facts.Libraries.Verbs))

	weft := c.facts.Weft
	if c.use == onlyProfiler {
		c.describe(topicWeft, "only the profiler")
		return
	}
	if weft.Error != "" || weft.Name != probe.WeftName {
		c.describe(topicWeft, "not loaded")
		c.Findings.Add(finding.Finding{
			Severity: finding.Problem, ID: "library", Title: "weft's library does not load",
			Evidence: []string{cmp.Or(weft.Error, weft.Path+" is another plugin")},
			Cure:     "Install it beside this command, in ../lib, or in a folder of LD_LIBRARY_PATH",
		})
		return
	}
	if len(weft.Devices) == 0 {
		c.describe(topicWeft, "offers no device")
	}
	if weft.Startup.Summary != "" {
		c.describe(topicWeft, "%s", weft.Startup.Summary)
	}
	for _, notice := range weft.Startup.Notices {
		if f, isNews := c.classify(notice.Kind); isNews {
			c.cite(f, notice)
		}
	}
	c.checkGroups()
}

// classify leaves out what another check has found for itself.
func (c *checker) classify(kind advice.Kind) (f finding.Finding, isNews bool) {
	f = finding.Finding{Severity: finding.Problem, Cure: "Do what the message says, or remove the cause that it names"}
	switch kind {
	case advice.Setting, advice.Timeout, advice.Interface, advice.Bootstrap, advice.Port, advice.PartitionKey,
		advice.Value, advice.Risk, advice.GraphFile, advice.TopologyFile:
		return f, false
	case advice.NoDevice:
		f.ID, f.Title = "no-device", "weft offers no device"
		return f, !c.hasProblem("malformed", "interface", "no-port", "verbs")
	case advice.NoVerbs:
		f.ID, f.Title = "fallback", "weft cannot use the RDMA hardware"
		return f, !c.hasProblem("malformed", "no-port", "verbs", "memlock")
	case advice.NoProvider:
		f.ID, f.Title = "fallback", "weft cannot use a NIC's libfabric provider"
	case advice.Unsafe:
		f.ID, f.Title = "protocol", "NCCL_PROTO allows a protocol that is unsafe here, or another variable forces it"
	case advice.Narrowed:
		f.Severity, f.ID, f.Title = finding.Warning, "protocol", "weft narrows NCCL_PROTO"
	default:
		f.Severity, f.ID, f.Title = finding.Warning, "start-up", "weft warns as it starts"
	}
	return f, kind != advice.GPUDirect || len(c.ports) == 0
}

// checkGroups finds a NIC that NCCL_WEFT_RAILS names, and that starts down.
func (c *checker) checkGroups() {
	if backend := c.facts.Weft.Startup.Backend; backend != config.BackendTCP && backend != config.BackendIB {
		return
	}
	for _, name := range slices.Concat(c.settings.Rails.Groups...) {
		if !slices.ContainsFunc(c.Rails, func(r Rail) bool { return r.Name == name }) &&
			!slices.ContainsFunc(c.ports, func(p rdma.Choice) bool { return p.String() == name }) {
			c.addIfAny(finding.Finding{
				Severity: finding.Warning, ID: "rails", Title: "a device starts without one of its NICs",
				Cure: "Bring the NIC up with an address, or take it out of its group",
			}, c.shown(config.EnvRails)+": "+name+" is down, or has no address")
		}
	}
}

func (c *checker) describeLibrary(name string, library probe.Library) string {
	text := strings.TrimSpace(name+" "+library.Version) + ": " + library.Path
	if library.Error != "" {
		text = name + " does not load"
	}
	if c.runsOnSockets() {
		text += " (TCP does not need it)"
	}
	return text
}

func (c *checker) runsOnSockets() bool { return c.facts.Weft.Startup.Backend == config.BackendTCP }

// runsOnOtherNICs reports whether the plugin found a network as good as verbs, such as EFA.
func (c *checker) runsOnOtherNICs() bool {
	return len(c.facts.Weft.Devices) > 0 && len(c.ports) == 0 && !c.facts.Weft.Startup.Has(advice.NoVerbs)
}
