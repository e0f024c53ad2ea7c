package preflight

import (
	"weft/internal/advice"
	"weft/internal/host/topo"
)

// CheckTopologyFile finds a file that NCCL gets nothing from. NCCL is silent on most such files.
func (j Job) CheckTopologyFile() []advice.Notice {
	name := j.Env[topo.EnvFile].Value
	if name == "" || name == topo.DefaultFile || name == "/dev/null" {
		return nil
	}
	text := "it names none of this host's GPUs and NICs, so NCCL will ignore it"
	if file, err := j.readXML(name, topo.Parse); err != nil {
		text = err.Error() + ", so NCCL will fail or go on without it"
	} else if !j.isForAnotherHost(file) {
		return nil
	}
	return []advice.Notice{{Kind: advice.TopologyFile, Text: j.shown(topo.EnvFile) + ": " + text, Cure: advice.Do("Run weft topo check on it, where the job runs")}}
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
