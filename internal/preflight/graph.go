package preflight

// A graph file takes the place of NCCL's search for rings and trees. It names GPUs and
// network devices by number, so it fits only the host and the plugin that it was made for.

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/topo"
)

// EnvGraphFile names that file.
const EnvGraphFile = "NCCL_GRAPH_FILE"

// graphAttrs are those without which NCCL refuses a graph.
var graphAttrs = []string{"id", "crossnic", "pattern", "nchannels", "speedintra", "speedinter", "typeintra", "typeinter", "samechannels"}

// GraphCure is the cure for any fault of the file.
var GraphCure = advice.Unset(EnvGraphFile).Between("", " so that NCCL finds its own graphs")

func (j Job) checkGraph() (notices []advice.Notice) {
	name, isSet := j.Env.Lookup(EnvGraphFile)
	if !isSet {
		return nil
	}
	add := func(kind advice.Kind, text string) {
		notices = append(notices, advice.Notice{Kind: kind, Text: j.shown(EnvGraphFile) + ": " + text, Cure: GraphCure})
	}
	graphs, err := j.readXML(name, topo.ParseGraphs)
	if err != nil {
		add(advice.GraphFile, err.Error()+", so NCCL will fail to start")
		return notices
	}
	if fault := refusal(graphs); fault != "" {
		add(advice.GraphFile, fault+", so NCCL will fail to start")
	}
	gpus, here := highest(graphs, "gpu")+1, len(j.Machine().GPUs())
	switch {
	case here > 0 && gpus > here:
		add(advice.GraphFile, fmt.Sprintf("it is for %d GPUs and this host has %d, so NCCL will fail to start", gpus, here))
	case gpus > 0 && gpus != here:
		add(advice.Risk, fmt.Sprintf("it fits only a communicator with %d GPUs on each host, and this host shows %d", gpus, here))
	}
	if device := highest(graphs, "net"); len(j.Devices) > 0 && device >= len(j.Devices) {
		add(advice.GraphFile, fmt.Sprintf("it names network device %d and weft's last is %d, so a job on several hosts will fail", device, len(j.Devices)-1))
	}
	return notices
}

func (j Job) readXML(name string, parse func([]byte) (*topo.Element, error)) (*topo.Element, error) {
	data, err := j.ReadFile(name)
	if inFile, named := errors.AsType[*fs.PathError](err); named {
		return nil, inFile.Err
	} else if err != nil {
		return nil, err
	}
	return parse(data)
}

func refusal(graphs *topo.Element) string {
	if version := graphs.Get("version"); version != "1" {
		return "its version is " + config.Quote(version) + ", not 1"
	}
	for e := range graphs.All() {
		wanted := map[string][]string{"graph": graphAttrs, "gpu": {"dev"}, "net": {"dev"}}[e.Name]
		if missing := slices.DeleteFunc(slices.Clone(wanted), func(key string) bool { return e.Get(key) != "" }); len(missing) > 0 {
			return fmt.Sprintf("the %s of line %d lacks %s", e.Name, e.Line, strings.Join(missing, ", "))
		}
	}
	return ""
}

// highest returns the greatest number of a kind of device, or -1.
func highest(graphs *topo.Element, kind string) int {
	// Above these bits is the number of the host, where NVLink joins several.
	const localBits = 1<<32 - 1
	most := -1
	for e := range graphs.All() {
		_, byRank := e.Lookup("rank")
		if id, err := strconv.ParseUint(strings.TrimPrefix(e.Get("dev"), "0x"), 16, 64); err == nil && e.Name == kind && !byRank {
			most = max(most, int(id&localBits))
		}
	}
	return most
}
