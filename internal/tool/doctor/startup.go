package doctor

import (
	"cmp"
	"slices"
	"strings"

	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// The plugin's warnings that mean a failed job, a slow network or wrong data, by the words that mark them.
const (
	loggedNoDevice = "offers no device"
	loggedFellBack = "has RDMA hardware but uses"
	loggedNarrowed = "narrowed NCCL_PROTO"
)

var severeWarnings = []struct{ words, id, title string }{
	{loggedNoDevice, "no-device", "weft offers no device"},
	{loggedFellBack, "fallback", "weft cannot use the RDMA hardware"},
	{"but cannot use it", "fallback", "weft cannot use a NIC's libfabric provider"},
	{"may corrupt data", "protocol", "NCCL_PROTO allows a protocol that is unsafe here, or another variable forces it"},
}

// checkStartUp reports what the plugin library itself did, as far as no other check has.
func (c *checker) checkStartUp() {
	if !c.facts.Probed {
		return
	}
	c.describe(topicLibraries, "%s", c.describeLibrary("libfabric", c.facts.Libraries.Libfabric))
	c.describe(topicLibraries, "%s", c.describeLibrary("rdma-core", c.facts.Libraries.Verbs))

	weft := c.facts.Weft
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
	for _, line := range weft.Info {
		if strings.HasPrefix(line, "version ") {
			c.describe(topicWeft, "%s", line)
		}
	}
	for _, warning := range weft.Warnings {
		if !slices.ContainsFunc(c.cited, func(message string) bool { return strings.Contains(warning, message) }) {
			c.Findings.Add(classify(warning).Citing(warning))
		}
	}
}

func classify(warning string) finding.Finding {
	f := finding.Finding{
		Severity: finding.Warning, ID: "start-up", Title: "weft warns as it starts", Cure: "Remove the cause that the message names",
	}
	if strings.HasPrefix(warning, loggedNarrowed) {
		f.ID, f.Title = "protocol", "weft narrows NCCL_PROTO"
		return f
	}
	for _, severe := range severeWarnings {
		if strings.Contains(warning, severe.words) {
			f.Severity, f.ID, f.Title = finding.Problem, severe.id, severe.title
			break
		}
	}
	return f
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

// runsOnSockets reports whether the plugin's start-up line names the tcp back end.
func (c *checker) runsOnSockets() bool {
	return slices.ContainsFunc(c.facts.Weft.Info, func(line string) bool { return strings.Contains(line, ", back end tcp,") })
}

// runsOnOtherNICs reports whether the plugin found a network as good as verbs, such as EFA.
func (c *checker) runsOnOtherNICs() bool {
	weft := c.facts.Weft
	return len(weft.Devices) > 0 && len(c.ports) == 0 &&
		!slices.ContainsFunc(weft.Warnings, func(warning string) bool { return strings.Contains(warning, loggedFellBack) })
}
