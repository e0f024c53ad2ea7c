package doctor

import (
	"slices"

	"weft/internal/config"
	"weft/internal/tool/finding"
)

func (c *checker) checkSettings() {
	var readings []config.Reading
	c.settings, readings = config.Read(c.facts.Env.Lookup)
	for _, reading := range readings {
		if reading.IsSet {
			c.checkReading(reading)
		}
	}
	if len(c.Overview[topicSettings]) == 0 {
		c.describe(topicSettings, "all at their defaults")
	}
	c.cite(finding.Finding{
		Severity: finding.Warning, ID: "misspelt", Title: "a variable's name is misspelt",
		Cure: "Correct the name or unset it; weft env lists the settings",
	}, config.Misspelt(c.facts.Env.Names())...)
	c.cite(finding.Finding{
		Severity: finding.Warning, ID: "conf-file", Title: "a configuration file is not read as meant",
		Cure: "Make it a readable UTF-8 file with one NAME=VALUE on each line",
	}, c.facts.ConfWarnings...)
	c.checkLeftovers()
}

func (c *checker) checkReading(reading config.Reading) {
	var origin []string
	place := ""
	if source := c.facts.Env[reading.Name].Source; source != config.FromEnvironment {
		origin, place = []string{"set in " + source}, ", from "+source
	}
	if reading.Err != nil {
		c.describe(topicSettings, "%s, malformed%s", config.Show(reading.Name, reading.Raw), place)
		severity := finding.Problem
		if reading.VerbsOnly && !c.wantsVerbs() {
			severity = finding.Warning
		}
		c.cited = append(c.cited, reading.Err.Error())
		c.Findings.Add(finding.Finding{
			Severity: severity, ID: "malformed", Title: reading.Name + " is malformed",
			Evidence: append(origin, reading.Err.Error()), Cure: "Correct the value, or unset the variable",
		})
		return
	}
	c.describe(topicSettings, "%s=%s%s", reading.Name, reading.Value, place)
	if reading.Warning != "" {
		c.cite(finding.Finding{
			Severity: finding.Warning, ID: "mistyped", Title: reading.Name + " may not do what was meant",
			Evidence: slices.Clip(origin), Cure: "Correct the value, or unset the variable",
		}, reading.Warning)
	}
}

// wantsVerbs reports whether the user has reason to expect the ib back end.
func (c *checker) wantsVerbs() bool {
	s := c.settings
	return s.Backend == config.BackendIB || s.Backend == config.BackendAuto && !s.IB.Disable && len(c.devices) > 0
}
