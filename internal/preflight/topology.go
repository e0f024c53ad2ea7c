package preflight

import (
	"cmp"
	"errors"

	"weft/internal/advice"
	"weft/internal/gdr"
	"weft/internal/host/topo"
)

// CheckTopologyFile finds a file that NCCL gets nothing from. NCCL is silent on most such files.
func (j Job) CheckTopologyFile() []advice.Notice {
	name := j.Env[topo.EnvFile].Value
	if name == "" || name == topo.DefaultFile || name == "/dev/null" {
		return nil
	}
	notice := func(kind advice.Kind, text string) []advice.Notice {
		return []advice.Notice{{Kind: kind, Text: j.shown(topo.EnvFile) + ": " + text, Cure: advice.Do("Run weft topo check on it, where the job runs")}}
	}
	data, err := j.read(name)
	var file *topo.Element
	if err == nil {
		file, err = topo.Parse(data)
	}
	if _, unbalanced := errors.AsType[topo.UnbalancedError](err); unbalanced || err != nil && syntaxFault(data) != "" {
		return notice(advice.Value, err.Error()+failsToStart)
	} else if err != nil {
		return notice(advice.TopologyFile, err.Error()+", so NCCL will fail or go on without it")
	}
	gpus := j.Machine().GPUs()
	version := topo.FileVersion(topo.GPUVendor(gpus))
	if rccls := topo.FileVersion(gdr.AMD); len(gpus) == 0 && file.Get("version") == rccls { // a sandbox may hide the GPUs
		version = rccls
	}
	if fault := cmp.Or(syntaxFault(data), versionFault(file, version)); fault != "" {
		return notice(advice.Value, fault+failsToStart)
	}
	if j.isForAnotherHost(file) {
		return notice(advice.TopologyFile, "it names none of this host's GPUs and NICs, so NCCL will ignore it")
	}
	return nil
}

func (j Job) isForAnotherHost(file *topo.Element) bool {
	m, placesAny := j.Machine(), false
	for e := range file.All() {
		id, isPCI := e.Lookup("busid")
		if d := m.Device(topo.BusID(id)); d != nil && (d.Kind == topo.GPU || d.Kind == topo.NIC) || e.Name == "net" {
			return false // a net element may place a NIC by its name
		}
		placesAny = placesAny || isPCI
	}
	return placesAny && len(m.GPUs()) > 0
}
