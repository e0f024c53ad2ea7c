package doctor

import (
	"fmt"
	"path/filepath"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// use is what a job takes of weft.
type use int

const (
	asNetwork use = iota // or it is meant to, and a finding says why it does not
	onlyProfiler
)

// search is what came of NCCL's search for a network.
type search struct {
	// last is the library that it ended at, and taken says that NCCL takes that one's network.
	last  probe.Plugin
	taken bool
	// failed says that a plugin that the user named is of no use.
	failed   bool
	evidence []string
}

// searchNetwork goes through the listed plugins from left to right.
func (c *checker) searchNetwork() (s search) {
	wanted, restricted := c.facts.Env.Lookup(config.EnvNet)
	_, isNamed := c.facts.Env[probe.EnvPlugin]
	if s.evidence = []string{c.shown(probe.EnvPlugin)}; restricted {
		s.evidence = append(s.evidence, c.shown(config.EnvNet))
	}
	for _, plugin := range c.facts.Searched {
		if plugin.Name != "" {
			s.last = plugin
		}
		switch {
		case plugin.Error != "":
			s.evidence, s.failed = append(s.evidence, plugin.Error), s.failed || isNamed && !restricted
		case restricted && !strings.EqualFold(plugin.Name, wanted):
			s.evidence = append(s.evidence, fmt.Sprintf("%s is called %s, which %s rules out", plugin.Path, config.Quote(plugin.Name), config.EnvNet))
		case plugin.Name == probe.WeftName && len(plugin.Devices) == 0:
			s.evidence, s.failed = append(s.evidence, plugin.Path+" is weft, which offers no device"), true
		default:
			s.taken = true
			return s
		}
	}
	return s
}

// checkPlugin says which network and which profiler the job gets. NCCL's own two networks come last.
func (c *checker) checkPlugin() {
	if !c.facts.Probed {
		c.describe(topicNetwork, "unknown: a bare tree of files says nothing of plugins, libraries and addresses")
		return
	}
	wanted, restricted := c.facts.Env.Lookup(config.EnvNet)
	s := c.searchNetwork()
	profiler := c.checkProfiler(s.last)
	f := finding.Finding{Severity: finding.Problem, ID: "plugin", Title: c.library() + " will not use weft", Evidence: s.evidence, Cure: c.spell(c.howToSelectWeft())}
	switch {
	case s.taken && s.last.Name == probe.WeftName:
		c.takesWeft(s.last, restricted)
		return
	case s.taken:
		c.describe(topicNetwork, "%s will take the plugin %s if that finds a device", c.library(), config.Quote(s.last.Name))
		f.Title, f.Evidence = c.library()+" will take another plugin", append(f.Evidence, fmt.Sprintf("it loads %s, which is %s", s.last.Path, config.Quote(s.last.Name)))
	case restricted && !strings.EqualFold(wanted, "IB") && !strings.EqualFold(wanted, "Socket"):
		c.describe(topicNetwork, "none: no usable network is called %s", config.Quote(wanted))
		f.Title, s.failed = c.library()+" will find no network, and fail to start", true
	default:
		c.describe(topicNetwork, "%s will use its built-in transport", c.library())
	}
	if profiler != noProfiler && !s.failed {
		c.use, f.Severity, f.Title = onlyProfiler, finding.Note, c.library()+" will use weft only as its profiler"
		f.Cure = c.spell(c.howToSelectWeft().Between("to have weft carry the traffic too, ", ""))
		if profiler == withNetwork { // an image's NCCL_NET may be the cause
			f.Severity = finding.Warning
		}
	}
	c.Findings.Add(f)
}

// takesOwnVerbs reports whether a job that passes over weft goes to NCCL's own IB transport.
func (c *checker) takesOwnVerbs() bool {
	return !c.searchNetwork().taken && !strings.EqualFold(c.value(config.EnvNet), "Socket")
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

func (c *checker) howToSelectWeft() advice.Cure {
	cure := advice.Set(probe.EnvPlugin, probe.WeftName).And(advice.Set(config.EnvNet, probe.WeftName))
	switch weft := c.facts.Weft; {
	case weft.Name != probe.WeftName:
		return cure.Between(fmt.Sprintf("install %s-weft.so in a folder of LD_LIBRARY_PATH, and ", probe.LibraryStem(c.rccl)), "")
	case len(weft.Devices) == 0:
		return cure.Between("fix what keeps weft from offering a device, and ", "")
	case filepath.IsAbs(weft.Asked): // the loader reads its variable before NCCL reads a file
		return cure.Between("", fmt.Sprintf(" and add %s to LD_LIBRARY_PATH in the job's environment", filepath.Dir(weft.Path)))
	}
	return cure
}
