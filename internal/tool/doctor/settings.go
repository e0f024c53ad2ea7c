package doctor

import (
	"slices"

	"weft/internal/config"
	"weft/internal/tool/finding"
)

func (e *examination) checkSettings() {
	var readings []config.Reading
	e.settings, readings = config.Read(e.facts.Env.Lookup)
	for _, reading := range readings {
		if reading.IsSet {
			e.checkReading(reading)
		}
	}
	if len(e.Overview[topicSettings]) == 0 {
		e.tell(topicSettings, "all at their defaults")
	}
	e.cite(finding.Finding{
		Severity: finding.Warning, ID: "misspelt", Title: "a variable's name is misspelt",
		Cure: "Correct the name or unset it; weft env lists the settings",
	}, config.Misspelt(e.facts.Env.Names())...)
	e.cite(finding.Finding{
		Severity: finding.Warning, ID: "conf-file", Title: "a configuration file is not read as meant",
		Cure: "Make it a readable UTF-8 file with one NAME=VALUE on each line",
	}, e.facts.ConfWarnings...)
	e.checkLeftovers()
}

func (e *examination) checkReading(reading config.Reading) {
	var origin []string
	place := ""
	if source := e.facts.Env[reading.Name].Source; source != config.FromEnvironment {
		origin, place = []string{"set in " + source}, ", from "+source
	}
	if reading.Err != nil {
		e.tell(topicSettings, "%s, malformed%s", config.Show(reading.Name, reading.Raw), place)
		severity := finding.Problem
		if reading.VerbsOnly && !e.wantsVerbs() {
			severity = finding.Warning
		}
		e.cited = append(e.cited, reading.Err.Error())
		e.Findings.Add(finding.Finding{
			Severity: severity, ID: "malformed", Title: reading.Name + " is malformed",
			Evidence: append(origin, reading.Err.Error()), Cure: "Correct the value, or unset the variable",
		})
		return
	}
	e.tell(topicSettings, "%s=%s%s", reading.Name, reading.Value, place)
	if reading.Warning != "" {
		e.cite(finding.Finding{
			Severity: finding.Warning, ID: "mistyped", Title: reading.Name + " may not do what was meant",
			Evidence: slices.Clip(origin), Cure: "Correct the value, or unset the variable",
		}, reading.Warning)
	}
}

// wantsVerbs reports whether the user has reason to expect the ib back end.
func (e *examination) wantsVerbs() bool {
	s := e.settings
	return s.Backend == config.BackendIB || s.Backend == config.BackendAuto && !s.IB.Disable && len(e.devices) > 0
}
