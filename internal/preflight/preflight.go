// Package preflight finds the values and files on which NCCL itself will fail. The plugin
// runs it in the job, whose program may have set variables of its own, and weft doctor before the job.
package preflight

import (
	"slices"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/topo"
	"weft/internal/platform"
)

// Job is what a rank starts with.
type Job struct {
	// Env is as NCCL will read it, with all that the plugin has set.
	Env config.Environment
	// ReadFile reads a file that a variable names.
	ReadFile func(name string) ([]byte, error)
	Machine  func() *topo.Machine
	// Devices are weft's. There are none if the job takes another network.
	Devices []Device
	// VisibleGPUs counts those that the launcher has left the job, or is 0 for all.
	VisibleGPUs int
}

// Device is what NCCL selects a network device by.
type Device struct {
	Name string
	Port int
}

// Check leaves out the topology file, of which weft doctor has a fuller check.
func (j Job) Check() []advice.Notice {
	return slices.Concat(j.checkLists(), j.checkNumbers(), j.checkHostID(), j.checkOutOfBand(), j.checkGraph())
}

// Startup is what the plugin decided and found as it started. It goes to weft doctor as JSON, and snapshots store it.
type Startup struct {
	// Summary is the start-up line. It and the two fields after it are empty if weft offers no device.
	Summary string         `json:",omitzero"`
	Backend config.Backend `json:",omitzero"`
	// Fabric is the provider, such as efa, or the link layer.
	Fabric string `json:",omitzero"`
	// Presets are the variables that it set, and Protocols is its value for NCCL_PROTO if it set one.
	Presets   []platform.Preset `json:",omitzero"`
	Protocols string            `json:",omitzero"`
	Notices   []advice.Notice   `json:",omitzero"`
}

// Has reports whether there is a notice of the kind.
func (s Startup) Has(kind advice.Kind) bool {
	return slices.ContainsFunc(s.Notices, func(n advice.Notice) bool { return n.Kind == kind })
}

// Preset returns one of the Presets.
func (s Startup) Preset(name string) (preset platform.Preset, found bool) {
	if at := slices.IndexFunc(s.Presets, func(preset platform.Preset) bool { return preset.Name == name }); at >= 0 {
		return s.Presets[at], true
	}
	return platform.Preset{}, false
}

func (j Job) shown(name string) string { return config.Show(name, j.Env[name].Value) }
