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
	saysNoDevice = "offers no device"
	saysFellBack = "has RDMA hardware but uses"
	saysNarrowed = "narrowed NCCL_PROTO"
)

var graveWarnings = []struct{ words, id, title string }{
	{saysNoDevice, "no-device", "weft offers no device"},
	{saysFellBack, "fallback", "weft cannot use the RDMA hardware"},
	{"but cannot use it", "fallback", "weft cannot use a NIC's libfabric provider"},
	{"may corrupt data", "protocol", "NCCL_PROTO allows a protocol that is unsafe here, or another variable forces it"},
}

// checkStartUp reports what the plugin library itself did, as far as no other check has.
func (e *examination) checkStartUp() {
	if !e.facts.Probed {
		return
	}
	e.tell(topicLibraries, "%s", describeLibrary("libfabric", e.facts.Libraries.Libfabric))
	e.tell(topicLibraries, "%s", describeLibrary("rdma-core", e.facts.Libraries.Verbs))

	weft := e.facts.Weft
	if weft.Error != "" || weft.Name != probe.WeftName {
		e.tell(topicWeft, "not loaded")
		e.Findings.Add(finding.Finding{
			Severity: finding.Problem, ID: "library", Title: "weft's library does not load",
			Evidence: []string{cmp.Or(weft.Error, weft.Path+" is another plugin")},
			Cure:     "Install it beside this command, in ../lib, or in a folder of LD_LIBRARY_PATH",
		})
		return
	}
	if len(weft.Devices) == 0 {
		e.tell(topicWeft, "offers no device")
	}
	for _, line := range weft.Info {
		if strings.HasPrefix(line, "version ") {
			e.tell(topicWeft, "%s", line)
		}
	}
	for _, warning := range weft.Warnings {
		if !slices.ContainsFunc(e.cited, func(message string) bool { return strings.Contains(warning, message) }) {
			e.Findings.Add(classify(warning).Citing(warning))
		}
	}
}

func classify(warning string) finding.Finding {
	f := finding.Finding{
		Severity: finding.Warning, ID: "start-up", Title: "weft warns as it starts", Cure: "Remove the cause that the message names",
	}
	if strings.HasPrefix(warning, saysNarrowed) {
		f.ID, f.Title = "protocol", "weft narrows NCCL_PROTO"
		return f
	}
	for _, grave := range graveWarnings {
		if strings.Contains(warning, grave.words) {
			f.Severity, f.ID, f.Title = finding.Problem, grave.id, grave.title
			break
		}
	}
	return f
}

func describeLibrary(name string, library probe.Library) string {
	if library.Error != "" {
		return name + " does not load"
	}
	return strings.TrimSpace(name+" "+library.Version) + ": " + library.Path
}

// runsOnOtherNICs reports whether the plugin found a network as good as verbs, such as EFA.
func (e *examination) runsOnOtherNICs() bool {
	weft := e.facts.Weft
	return len(weft.Devices) > 0 && len(e.ports) == 0 &&
		!slices.ContainsFunc(weft.Warnings, func(warning string) bool { return strings.Contains(warning, saysFellBack) })
}
