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
func (c *checker) checkPlugin() {
	if !c.facts.Probed {
		c.describe(topicNetwork, "unknown: a bare tree of files says nothing of plugins, libraries and addresses")
		return
	}
	wanted, restricted := c.facts.Env.Lookup(config.EnvNet)
	evidence := []string{c.shown(probe.EnvPlugin)}
	if restricted {
		evidence = append(evidence, c.shown(config.EnvNet))
	}
	for _, plugin := range c.facts.Searched {
		switch {
		case plugin.Error != "":
			evidence = append(evidence, plugin.Error)
		case restricted && !strings.EqualFold(plugin.Name, wanted):
			evidence = append(evidence, fmt.Sprintf("%s is called %s, which %s rules out", plugin.Path, config.Quote(plugin.Name), config.EnvNet))
		case plugin.Name != probe.WeftName:
			c.describe(topicNetwork, "%s will take the plugin %s if that finds a device", c.library(), config.Quote(plugin.Name))
			c.notWeft("will take another plugin", append(evidence, fmt.Sprintf("it loads %s, which is %s", plugin.Path, config.Quote(plugin.Name))))
			return
		case len(plugin.Devices) == 0:
			evidence = append(evidence, plugin.Path+" is weft, which offers no device")
		default:
			c.takesWeft(plugin, restricted)
			return
		}
	}
	if restricted && !strings.EqualFold(wanted, "IB") && !strings.EqualFold(wanted, "Socket") {
		c.describe(topicNetwork, "none: no usable network is called %s", config.Quote(wanted))
		c.notWeft("will find no network, and fail to start", evidence)
		return
	}
	c.describe(topicNetwork, "%s will use its built-in transport", c.library())
	c.notWeft("will not use weft", evidence)
}

func (c *checker) takesWeft(plugin probe.Plugin, restricted bool) {
	c.describe(topicNetwork, "%s will use weft: %s", c.library(), plugin.Path)
	if !restricted {
		c.describe(topicNetwork, "it would fall back in silence if weft failed; %s=weft forbids that", config.EnvNet)
	}
	if value := c.value(probe.EnvPlugin); strings.Contains(value, ",") {
		c.Findings.Add(finding.Finding{
			Severity: finding.Note, ID: "plugin-list", Title: "only NCCL 2.27 and later read a list of plugins",
			Evidence: []string{c.shown(probe.EnvPlugin)}, Cure: "For an older release, name weft alone",
		})
	}
}

func (c *checker) notWeft(outcome string, evidence []string) {
	c.Findings.Add(finding.Finding{
		Severity: finding.Problem, ID: "plugin", Title: c.library() + " " + outcome, Evidence: evidence, Cure: c.howToSelectWeft(),
	})
}

func (c *checker) howToSelectWeft() string {
	const settings = probe.EnvPlugin + "=weft and " + config.EnvNet + "=weft"
	weft := c.facts.Weft
	switch {
	case weft.Name != probe.WeftName:
		return fmt.Sprintf("Install %s-weft.so in a folder of LD_LIBRARY_PATH, and set %s", probe.LibraryStem(c.rccl), settings)
	case len(weft.Devices) == 0:
		return "Fix what keeps weft from offering a device, and set " + settings
	case filepath.IsAbs(weft.Asked):
		return fmt.Sprintf("Set %s, and add %s to LD_LIBRARY_PATH", settings, filepath.Dir(weft.Path))
	}
	return "Set " + settings
}
