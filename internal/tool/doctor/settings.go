package doctor

import (
	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/rdma"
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
	c.addIfAny(finding.Finding{
		Severity: finding.Problem, ID: "conf-file", Title: "a configuration file cannot be read",
		Cure: "Put a regular file of NAME=VALUE lines in its place, or remove it",
	}, c.facts.ConfFailures...)
	c.addIfAny(finding.Finding{
		Severity: finding.Warning, ID: "conf-file", Title: "a configuration file is not read as meant",
		Cure: "Do what the evidence says. The file must be readable UTF-8, with one NAME=VALUE on each line",
	}, c.facts.ConfWarnings...)
	c.addIfAny(finding.Finding{
		Severity: finding.Note, ID: "conf-file", Title: "a configuration file counts only in some releases",
		Cure: "Name it in NCCL_CONF_FILE, which NCCL reads from 2.23 on",
	}, c.facts.ConfNotes...)
	c.checkLeftovers()
}

func (c *checker) checkReading(reading config.Reading) {
	var origin []string
	place := ""
	if source := c.facts.Origins().Place(reading.Name); source != "" {
		origin, place = []string{"set in " + source}, ", from "+source
	}
	if reading.Err != nil {
		c.describe(topicSettings, "%s, malformed%s", config.Show(reading.Name, reading.Raw), place)
		severity := finding.Problem
		if reading.VerbsOnly && !c.wantsVerbs() || c.use == onlyProfiler {
			severity = finding.Warning
		}
		c.Findings.Add(finding.Finding{
			Severity: severity, ID: "malformed", Title: reading.Name + " is malformed",
			Evidence: append(origin, reading.Err.Error()), Cure: c.spell(c.malformedCure(reading)),
		})
		return
	}
	c.describe(topicSettings, "%s=%s%s", reading.Name, reading.Value, place)
	if reading.Warning == nil {
		return
	}
	f := finding.Finding{Severity: finding.Warning, ID: "mistyped", Title: reading.Name + " may not do what was meant", Evidence: origin}
	if reading.Warning.Kind == advice.Timeout && c.wantsVerbs() {
		f.Severity, f.ID, f.Title = finding.Problem, "timeout", "the NICs will give up on a connection too soon"
	}
	c.cite(f, *reading.Warning)
}

func (c *checker) malformedCure(reading config.Reading) advice.Cure {
	if reading.Name == config.EnvIBPKey { // most likely a key in place of its index
		others := c.settings.IB
		others.Err = nil
		if selection, err := rdma.Choose(c.root, c.devices, others); err == nil {
			if cure := rdma.PartitionCure(c.root, selection.Chosen, config.NumberAsNCCL(c.facts.Env.Lookup, reading.Name, 0)); cure.Changes != nil {
				return cure
			}
		}
	}
	return advice.Unset(reading.Name).Between("correct the value, or ", "")
}

// wantsVerbs reports whether the user has reason to expect the ib back end.
func (c *checker) wantsVerbs() bool {
	s := c.settings
	return s.Backend == config.BackendIB || s.Backend == config.BackendAuto && !s.IB.Disable && len(c.devices) > 0
}
