package plugin

import (
	"slices"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/platform"
	"weft/internal/sys/cenv"
	"weft/ofi"
)

// platform goes by the fabric in use. A host where TCP stands in for the fabric must
// tune NCCL as its peers do.
func (b backend) platform(settings config.Settings) platform.Platform {
	fabrics := []string{transportName(b.rails[0].Info())}
	if b.standsIn {
		fabrics = ofi.Hardware(settings)
	}
	switch {
	case !settings.Presets:
	case slices.Contains(fabrics, "efa"):
		return platform.EC2(sysroot.Live)
	case slices.Contains(fabrics, "cxi"):
		return platform.Slingshot()
	}
	return platform.Platform{}
}

// LoadedUnder precedes Init, with NCCL_NET as it was when NCCL loaded the library.
func (p *Plugin) LoadedUnder(net string) { p.passedOver.Store(!isWanted(net)) }

// preset sets what the user has not. By now NCCL has put its configuration files in the environment.
func (p *Plugin) preset(presets []platform.Preset) {
	for _, preset := range presets {
		if _, isSet := cenv.Lookup(preset.Name); isSet {
			continue
		}
		if p.passedOver.Load() {
			p.log.Warnf("comes too late to set %s=%s, as NCCL has started a communicator on another network. Set it in the environment of the job",
				preset.Name, preset.Value)
			continue
		}
		p.set(preset)
	}
}

func (p *Plugin) set(preset platform.Preset) {
	if err := cenv.Set(preset.Name, preset.Value); err != nil {
		p.log.Warnf("%v", err)
		return
	}
	p.logPreset(preset)
}
