package doctor

import (
	"weft/internal/config"
	"weft/internal/tool/finding"
)

// checkPresets says what the plugin has set, and what only the user can.
func (c *checker) checkPresets() {
	weft := c.facts.Weft
	if c.use == onlyProfiler {
		return
	}
	for _, preset := range weft.Startup.Presets {
		c.describe(topicPresets, "%s=%s: %s", preset.Name, preset.Value, preset.Why)
	}
	if len(weft.Devices) > 0 && weft.Devices[0].LatencyMicros > 0 {
		c.describe(topicPresets, "a latency of %d us: AWS's figure, by which %s chooses its algorithms", weft.Devices[0].LatencyMicros, c.library())
	}
	if weft.Startup.Fabric != "cxi" {
		return
	}
	advised := [][2]string{{config.EnvInterfaces, "hsn"}}
	if c.rccl {
		advised = append(advised, [2]string{"HSA_FORCE_FINE_GRAIN_PCIE", "1"})
	}
	for _, setting := range advised {
		if c.value(setting[0]) == "" {
			c.Findings.Add(finding.Finding{
				Severity: finding.Note, ID: "slingshot", Title: "HPE advises a setting that is read before weft starts",
				Evidence: []string{c.shown(setting[0])}, Cure: "Set " + setting[0] + "=" + setting[1] + " in the environment of the job",
			})
		}
	}
}
