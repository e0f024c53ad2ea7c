package preflight

// A graph file takes the place of NCCL's search for rings and trees. It names GPUs and
// network devices by number, so it fits only the host and the plugin that it was made for.

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/host/topo"
)

// EnvGraphFile names that file.
const EnvGraphFile = "NCCL_GRAPH_FILE"

// graphAttrs are those without which NCCL refuses a graph.
var graphAttrs = []string{"id", "crossnic", "pattern", "nchannels", "speedintra", "speedinter", "typeintra", "typeinter", "samechannels"}

// graphCapacity is what the newest NCCL and RCCL hold.
var graphCapacity = map[gdr.Vendor]struct{ elements, channels int }{gdr.NVIDIA: {65535, 64}, gdr.AMD: {8191, 128}}

func (j Job) checkGraph() (notices []advice.Notice) {
	name, isSet := j.Env.Lookup(EnvGraphFile)
	if !isSet {
		return nil
	}
	cure := advice.Unset(EnvGraphFile).Between("", " so that NCCL finds its own graphs")
	add := func(kind advice.Kind, text string) {
		notices = append(notices, advice.Notice{Kind: kind, Text: j.shown(EnvGraphFile) + ": " + text, Cure: cure})
	}
	data, err := j.read(name)
	if clean := config.Clean(name); err != nil && clean != name && clean != "" {
		cure = advice.Write(EnvGraphFile, clean)
	}
	var graphs *topo.Element
	if err == nil {
		if len(bytes.Trim(data, " \r\n")) == 0 {
			return nil // as /dev/null, which turns off an image's file
		}
		graphs, err = topo.ParseGraphs(data)
	}
	if err != nil {
		add(advice.GraphFile, err.Error()+failsToStart)
		return notices
	}
	all := j.Machine().GPUs()
	if fault := cmp.Or(syntaxFault(data), versionFault(graphs, "1"), missingAttrs(graphs), excess(graphs, topo.GPUVendor(all)), brokenChannel(graphs)); fault != "" {
		add(advice.GraphFile, fault+failsToStart)
	}
	gpus, nets := slices.Compact(numbers(graphs, "gpu")), slices.Compact(numbers(graphs, "net"))
	switch here := len(all); {
	case len(gpus) == 0:
	case here > 0 && slices.Max(gpus) >= here:
		add(advice.GraphFile, fmt.Sprintf("it is for %d GPUs and this host has %d", slices.Max(gpus)+1, here)+failsToStart)
	case len(gpus) != here:
		add(advice.Risk, fmt.Sprintf("it fits only a communicator with %d GPUs on each host, and this host shows %d", len(gpus), here))
	case j.VisibleGPUs > 0 && j.VisibleGPUs < here:
		add(advice.Risk, fmt.Sprintf("it fits only a communicator with %d GPUs on each host, and CUDA_VISIBLE_DEVICES or its like leaves %d", here, j.VisibleGPUs))
	}
	if len(nets) > 0 && len(j.Devices) > 0 && slices.Max(nets) >= len(j.Devices) {
		add(advice.GraphFile, fmt.Sprintf("it names network device %d and weft's last is %d, so a job on several hosts will fail", slices.Max(nets), len(j.Devices)-1))
	}
	return notices
}

func missingAttrs(graphs *topo.Element) string {
	wanted := map[string][]string{"graph": graphAttrs, "gpu": {"dev"}, "net": {"dev"}}
	for e := range graphs.All() {
		if missing := slices.DeleteFunc(slices.Clone(wanted[e.Name]), func(key string) bool { return e.Get(key) != "" }); len(missing) > 0 {
			return fmt.Sprintf("the %s of line %d lacks %s", e.Name, e.Line, strings.Join(missing, ", "))
		}
	}
	return ""
}

func excess(graphs *topo.Element, vendor gdr.Vendor) string {
	holds := graphCapacity[vendor]
	if count := len(slices.Collect(graphs.All())); count > holds.elements {
		return fmt.Sprintf("it has %d elements, and the library holds %d", count, holds.elements)
	}
	for _, graph := range graphs.Children {
		if len(graph.Children) > holds.channels {
			return fmt.Sprintf("the graph of line %d has %d channels, and the library holds %d", graph.Line, len(graph.Children), holds.channels)
		}
	}
	return ""
}

// brokenChannel finds a ring or tree that does not pass each GPU once. Other kinds of graph need not.
func brokenChannel(graphs *topo.Element) string {
	const ring, tree = "0", "1"
	for _, graph := range graphs.Children {
		if id := graph.Get("id"); id != ring && id != tree {
			continue
		}
		if stated, _ := strconv.Atoi(graph.Get("nchannels")); stated > len(graph.Children) {
			return fmt.Sprintf("the graph of line %d has fewer channels than its nchannels of %d", graph.Line, stated)
		}
		all := slices.Compact(numbers(graph, "gpu"))
		for _, channel := range graph.Children {
			gpus := numbers(channel, "gpu")
			for i := 1; i < len(gpus); i++ {
				if gpus[i] == gpus[i-1] {
					return fmt.Sprintf("the channel of line %d has GPU %d twice", channel.Line, gpus[i])
				}
			}
			if len(gpus) < len(all) {
				return fmt.Sprintf("the channel of line %d has only %d of the graph's %d GPUs", channel.Line, len(gpus), len(all))
			}
		}
	}
	return ""
}

// numbers returns those of a kind of device on the first host, in order. NVLink may join several hosts.
func numbers(outer *topo.Element, kind string) (found []int) {
	for e := range outer.All() {
		_, byRank := e.Lookup("rank")
		// Another host's number lies above these bits.
		if id, err := strconv.ParseUint(strings.TrimPrefix(e.Get("dev"), "0x"), 16, 32); err == nil && e.Name == kind && !byRank {
			found = append(found, int(id))
		}
	}
	slices.Sort(found)
	return found
}
