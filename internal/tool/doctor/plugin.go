package doctor

import (
	"fmt"
	"path/filepath"
	"strings"

	"weft/internal/config"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// checkPlugin follows NCCL's search for a network: the listed plugins from left to right, then its own two.
func (e *examination) checkPlugin() {
	if !e.facts.Probed {
		e.tell(topicNetwork, "unknown: a bare tree of files says nothing of plugins, libraries and addresses")
		return
	}
	wanted, restricted := e.facts.Env.Lookup(config.EnvNet)
	evidence := []string{e.shown(probe.EnvPlugin)}
	if restricted {
		evidence = append(evidence, e.shown(config.EnvNet))
	}
	for _, plugin := range e.facts.Searched {
		switch {
		case plugin.Error != "":
			evidence = append(evidence, plugin.Error)
		case restricted && !strings.EqualFold(plugin.Name, wanted):
			evidence = append(evidence, fmt.Sprintf("%s is called %s, which %s rules out", plugin.Path, config.Quote(plugin.Name), config.EnvNet))
		case plugin.Name != probe.WeftName:
			e.tell(topicNetwork, "%s will take the plugin %s if that finds a device", e.library(), config.Quote(plugin.Name))
			e.notWeft("will take another plugin", append(evidence, fmt.Sprintf("it loads %s, which is %s", plugin.Path, config.Quote(plugin.Name))))
			return
		case len(plugin.Devices) == 0:
			evidence = append(evidence, plugin.Path+" is weft, which offers no device")
		default:
			e.takesWeft(plugin, restricted)
			return
		}
	}
	if restricted && !strings.EqualFold(wanted, "IB") && !strings.EqualFold(wanted, "Socket") {
		e.tell(topicNetwork, "none: no usable network is called %s", config.Quote(wanted))
		e.notWeft("will find no network, and fail to start", evidence)
		return
	}
	e.tell(topicNetwork, "%s will use its built-in transport", e.library())
	e.notWeft("will not use weft", evidence)
}

func (e *examination) takesWeft(plugin probe.Plugin, restricted bool) {
	e.tell(topicNetwork, "%s will use weft: %s", e.library(), plugin.Path)
	if !restricted {
		e.tell(topicNetwork, "it would fall back in silence if weft failed; %s=weft forbids that", config.EnvNet)
	}
	if value := e.value(probe.EnvPlugin); strings.Contains(value, ",") {
		e.Findings.Add(finding.Finding{
			Severity: finding.Note, ID: "plugin-list", Title: "only NCCL 2.27 and later read a list of plugins",
			Evidence: []string{e.shown(probe.EnvPlugin)}, Cure: "For an older release, name weft alone",
		})
	}
}

func (e *examination) notWeft(outcome string, evidence []string) {
	e.Findings.Add(finding.Finding{
		Severity: finding.Problem, ID: "plugin", Title: e.library() + " " + outcome, Evidence: evidence, Cure: e.howToSelectWeft(),
	})
}

func (e *examination) howToSelectWeft() string {
	const settings = probe.EnvPlugin + "=weft and " + config.EnvNet + "=weft"
	weft := e.facts.Weft
	switch {
	case weft.Name != probe.WeftName:
		return fmt.Sprintf("Install %s-weft.so in a folder of LD_LIBRARY_PATH, and set %s", probe.LibraryStem(e.rccl), settings)
	case len(weft.Devices) == 0:
		return "Mend what keeps weft from offering a device, and set " + settings
	case filepath.IsAbs(weft.Asked):
		return fmt.Sprintf("Set %s, and add %s to LD_LIBRARY_PATH", settings, filepath.Dir(weft.Path))
	}
	return "Set " + settings
}
