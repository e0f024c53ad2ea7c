package generate

import (
	"slices"
	"strings"

	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
)

// azureShape is a size whose layout Azure publishes. Every device has a PCI
// domain to itself; the NICs have 0101 to 0108, in the order of the GPUs.
type azureShape struct {
	name       string
	gpuModels  []string
	gpuDomains []int
	perSwitch  int
}

var azureShapes = []azureShape{
	{"ND H100 v5", []string{"0x2330", "0x2335"}, []int{0x1, 0x2, 0x3, 0x8, 0x9, 0xa, 0xb, 0xc}, 1},
	{"ND A100 v4", []string{"0x20b0", "0x20b2"}, []int{0x1, 0x2, 0x3, 0x4, 0xb, 0xc, 0xd, 0xe}, 2},
}

const azureFirstNICDomain = 0x101

// cloudLayout recognises a shape only if every device of it is on the bus, and
// keeps those that are usable.
func cloudLayout(m *topotool.Machine) (source string, groups []group) {
	switch {
	case m.Vendor == "Microsoft Corporation":
		for _, shape := range azureShapes {
			if groups = shape.groups(m); groups != nil {
				source = "Azure's " + shape.name
				break
			}
		}
	case m.Vendor == "Amazon EC2" && strings.HasPrefix(m.Product, "p4d"):
		source = "AWS's p4d"
		for _, g := range m.EC2Layout(m.Product) {
			groups = append(groups, group{devices: g.Devices, node: &g.NUMA})
		}
	}
	var usable []group
	for _, g := range groups {
		if g.devices = slices.DeleteFunc(g.devices, func(d *topo.Device) bool { return !d.Usable }); len(g.devices) > 0 {
			usable = append(usable, g)
		}
	}
	return "The devices match " + source + ", and are paired as its maker publishes.", usable
}

func (s azureShape) groups(m *topotool.Machine) []group {
	groups := make([]group, len(s.gpuDomains)/s.perSwitch)
	for i, domain := range s.gpuDomains {
		gpu, nic := m.Device(topo.NewBusID(domain, 0, 0, 0)), m.Device(topo.NewBusID(azureFirstNICDomain+i, 0, 0, 0))
		if gpu == nil || gpu.Kind != topo.GPU || !slices.Contains(s.gpuModels, gpu.Model.Device) || nic == nil || nic.Kind != topo.NIC {
			return nil
		}
		g := &groups[i/s.perSwitch]
		g.devices = append(g.devices, gpu, nic)
	}
	return groups
}
