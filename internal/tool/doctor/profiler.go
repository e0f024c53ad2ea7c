package doctor

import (
	"cmp"
	"path/filepath"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// profilerUse says how a job gets weft's profiler.
type profilerUse int

const (
	noProfiler profilerUse = iota
	// withNetwork is how NCCL 2.28 and later take it: from the network plugin's library, if they find no other.
	withNetwork
	byName
)

// checkProfiler follows NCCL's search for a profiler. network is the library that its search for a network ended at.
func (c *checker) checkProfiler(network probe.Plugin) profilerUse {
	found, asked := c.facts.Profiler, c.value(probe.EnvProfiler)
	if found == nil || c.facts.Weft.Profiler == "" {
		return noProfiler // a release of weft without one
	}
	cure := c.spell(advice.Set(probe.EnvProfiler, c.profilerFile()))
	const gain = "with it, weft can name the call that a stuck job waits in"
	switch {
	case strings.EqualFold(asked, "none"):
		c.describe(topicProfiler, "none, as %s", c.shown(probe.EnvProfiler))
		return noProfiler
	case found.Profiler == probe.WeftName:
		c.describe(topicProfiler, "%s will use weft's: %s", c.library(), found.Path)
		return byName
	case found.Error == "" && found.Profiler != "":
		c.describe(topicProfiler, "not weft's: %s has room for one, and takes %s from %s", c.library(), config.Quote(found.Profiler), found.Path)
		return noProfiler
	case found.Error == "" || asked != "":
		c.Findings.Add(finding.Finding{
			Severity: finding.Warning, ID: "profiler", Title: c.library() + " finds no profiler in the library that it tries", Cure: cure,
			Evidence: []string{c.shown(probe.EnvProfiler), cmp.Or(found.Error, found.Path+" has none")},
		})
	}
	if found.Error == "" || network.Profiler != probe.WeftName {
		c.describe(topicProfiler, "none. %s: %s", cure, gain)
		return noProfiler
	}
	c.describe(topicProfiler, "%s 2.28 and later will use weft's, from the network plugin's library", c.library())
	c.describe(topicProfiler, "2.27 needs it named, and earlier releases cannot use it. %s", cure)
	return withNetwork
}

// profilerFile is the short name where the loader finds weft by that.
func (c *checker) profilerFile() string {
	if weft := c.facts.Weft; filepath.IsAbs(weft.Asked) {
		return weft.Path
	}
	return probe.WeftName
}
