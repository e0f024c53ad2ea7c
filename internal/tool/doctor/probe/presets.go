package probe

import (
	"context"
	"regexp"
	"slices"

	"weft/internal/host/sysroot"
	"weft/internal/platform"
)

var presetLine = regexp.MustCompile(`^set (\w+)=(\S*): (.+)$`)

// Presets lists the variables that the plugin set as it started.
func (p Plugin) Presets() (presets []platform.Preset) {
	for _, line := range p.Info {
		if parts := presetLine.FindStringSubmatch(line); parts != nil {
			presets = append(presets, platform.Preset{Name: parts[1], Value: parts[2], Why: parts[3]})
		}
	}
	return presets
}

// Preset returns one of the Presets.
func (p Plugin) Preset(name string) (preset platform.Preset, found bool) {
	presets := p.Presets()
	if at := slices.IndexFunc(presets, func(preset platform.Preset) bool { return preset.Name == name }); at >= 0 {
		return presets[at], true
	}
	return platform.Preset{}, false
}

// StartWeft starts the Prober's library in the environment that it gets under NCCL.
func (p Prober) StartWeft(ctx context.Context) Plugin {
	env, _ := libraryEnvironment(p.Environ, UsesRCCL(sysroot.Live))
	p.Environ = slices.Concat(fromFiles(env), p.Environ)
	return p.load(ctx, p.Library)
}
