package generate

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
)

var spacedSign = regexp.MustCompile(`\s*([=+@])\s*`)

// FromPairs makes the file from a list such as 0=mlx5_0,1+2=mlx5_1@1. Pairs
// that share a device share a switch; @ names the NUMA node.
func FromPairs(m *topotool.Machine, list string, options Options) (Result, error) {
	var groups []group
	tidy := spacedSign.ReplaceAllString(config.Clean(list), "$1")
	for pair := range strings.FieldsSeq(strings.NewReplacer(",", " ", ";", " ").Replace(tidy)) {
		g, err := parsePair(m, pair)
		if err == nil {
			groups, err = merge(m, groups, g)
		}
		if err != nil {
			return Result{}, fmt.Errorf("pair %s: %w", config.Quote(pair), err)
		}
	}
	if len(groups) == 0 {
		return Result{}, fmt.Errorf("%s names no pair such as 0=mlx5_0", config.Quote(list))
	}
	options.Library = options.Library.For(m)
	p := newPlan(options, m.Processor, m)
	p.note("The pairs are as given to weft topo generate, and were not checked against the hardware.")
	return p.writeGroups(groups)
}

func parsePair(m *topotool.Machine, pair string) (g group, err error) {
	pair, typedNode, hasNode := strings.Cut(pair, "@")
	if hasNode {
		node, err := strconv.Atoi(typedNode)
		if err != nil || node < 0 {
			return g, fmt.Errorf("%s is not a NUMA node", config.Quote(typedNode))
		}
		g.node = &node
	}
	gpus, nics, isPair := strings.Cut(pair, "=")
	if !isPair {
		return g, errors.New("write GPU=NIC, and join several of either with +")
	}
	for typed := range strings.SplitSeq(gpus, "+") {
		gpu := findGPU(m, typed)
		if gpu == nil {
			return g, fmt.Errorf("%s is no GPU here; counted from 0, they are: %s", config.Quote(typed), labels(m.GPUs()))
		}
		g.devices = append(g.devices, gpu)
	}
	for typed := range strings.SplitSeq(nics, "+") {
		switch nic := findNIC(m, typed); {
		case nic != nil:
			g.devices = append(g.devices, nic)
		case !slices.Contains(m.OffBus, typed):
			return g, fmt.Errorf("%s is no NIC here; those on PCI are: %s", config.Quote(typed), labels(m.NICs()))
		case !slices.Contains(g.offBus, typed):
			g.offBus = append(g.offBus, typed)
		}
	}
	return g, nil
}

func findGPU(m *topotool.Machine, typed string) *topo.Device {
	gpus := m.GPUs()
	if index, err := strconv.Atoi(strings.TrimPrefix(strings.ToLower(typed), "gpu")); err == nil && index >= 0 && index < len(gpus) {
		return gpus[index]
	}
	return byAddress(m, typed, topo.GPU)
}

func findNIC(m *topotool.Machine, typed string) *topo.Device {
	if named := m.Select(func(d *topo.Device) bool { return slices.Contains(d.Names, typed) }); len(named) > 0 {
		return named[0]
	}
	return byAddress(m, typed, topo.NIC)
}

func byAddress(m *topotool.Machine, typed string, kind topo.Kind) *topo.Device {
	id, _ := topotool.ParseBusID(typed) // no device has the empty id
	if d := m.Device(id); d != nil && d.Kind == kind {
		return d
	}
	return nil
}

func labels(devices []*topo.Device) string {
	if len(devices) == 0 {
		return "none"
	}
	names := make([]string, len(devices))
	for i, d := range devices {
		names[i] = d.Label()
	}
	return strings.Join(names, ", ")
}

// merge adds g, joined with every group that shares a device or a card with it.
func merge(m *topotool.Machine, groups []group, g group) (merged []group, err error) {
	for _, other := range groups {
		sharesCard := slices.ContainsFunc(other.devices, func(a *topo.Device) bool {
			return slices.ContainsFunc(g.devices, func(b *topo.Device) bool { return m.Card(a) == m.Card(b) })
		})
		ownNames := slices.DeleteFunc(slices.Clone(g.offBus), func(name string) bool { return slices.Contains(other.offBus, name) })
		if !sharesCard && len(ownNames) == len(g.offBus) {
			merged = append(merged, other)
			continue
		}
		if g.node == nil {
			g.node = other.node
		} else if other.node != nil && *other.node != *g.node {
			return nil, fmt.Errorf("it shares a switch with a pair on NUMA node %d", *other.node)
		}
		g.devices, g.offBus = slices.Concat(other.devices, g.devices), slices.Concat(other.offBus, ownNames)
	}
	return append(merged, g), nil
}
