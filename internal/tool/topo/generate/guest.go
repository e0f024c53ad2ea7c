package generate

import (
	"errors"
	"slices"

	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
)

// InGuest makes the file for the machine itself, from what it can know unaided.
func InGuest(m *topotool.Machine, options Options) (Result, error) {
	options.Library = options.Library.For(m)
	p := newPlan(options, m.Processor, m)
	if len(m.GPUs()) == 0 {
		return Result{}, errors.New("no usable NVIDIA or AMD GPU is on the PCI bus; on a hypervisor, name the VM's configuration with --vm")
	}
	if source, groups := cloudLayout(m); groups != nil {
		p.note(source)
		return p.writeGroups(groups)
	}
	view := m.ViewOf(nil, slices.Concat(m.GPUs(), m.FastNICs()))
	switch {
	case m.Guest && !showsSwitches(m):
		return p.flat()
	case m.Guest && hasSlowLink(view.CPUs):
		p.note("The tree is the guest's own. Its emulated links are replaced by those of the devices.")
	case p.Force:
		p.note("The tree is the machine's own, as NCCL would find it.")
	case m.Guest:
		return p.emptyFile("this guest shows the switches that its GPUs and NICs share")
	default:
		return p.emptyFile("this is no virtual machine, so NCCL sees the true tree; for a VM of this host, give its configuration")
	}
	p.cpus, p.affinity = view.CPUs, m.Affinity
	for _, cpu := range p.cpus {
		if err := p.repairLinks(cpu); err != nil {
			return Result{}, err
		}
	}
	return p.write()
}

// slotBridges are the bridges that QEMU adds to get more slots. Two levels of
// them look like a switch to NCCL, and say nothing of the hardware.
var slotBridges = []string{"0x8086:0x244e", "0x1b36:0x0001", "0x1b36:0x000c", "0x1b36:0x000e"}

func switchesAbove(m *topotool.Machine, d *topo.Device) (switches []*topo.Device) {
	for d = m.SwitchAbove(d); d != nil; d = m.SwitchAbove(d) {
		if !slices.Contains(slotBridges, d.Model.Vendor+":"+d.Model.Device) {
			switches = append(switches, d)
		}
	}
	return switches
}

func showsSwitches(m *topotool.Machine) bool {
	var aboveNICs []*topo.Device
	for _, nic := range m.FastNICs() {
		aboveNICs = append(aboveNICs, switchesAbove(m, nic)...)
	}
	return slices.ContainsFunc(m.GPUs(), func(gpu *topo.Device) bool {
		return slices.ContainsFunc(switchesAbove(m, gpu), func(s *topo.Device) bool { return slices.Contains(aboveNICs, s) })
	})
}

func hasSlowLink(nodes []*topo.Node) bool {
	return slices.ContainsFunc(nodes, func(n *topo.Node) bool { return n.Link.Implausible() || hasSlowLink(n.Children) })
}

// repairLinks keeps the machine's own tree and repairs its links.
func (p *plan) repairLinks(node *topo.Node) (err error) {
	node.Names = nil // an address outlasts a name
	for _, child := range node.Children {
		if err := p.repairLinks(child); err != nil {
			return err
		}
	}
	switch {
	case node.Kind == topo.Switch:
		p.invented[node.ID] = node.ID
		p.completeLinks(node)
	case node.Link.Implausible():
		node.Link, err = p.linkOf(p.guest.Device(node.ID))
	}
	return err
}

func (p *plan) flat() (Result, error) {
	gpus, nics := p.guest.GPUs(), p.guest.FastNICs()
	if len(nics) == 0 {
		return p.emptyFile("no NIC is on the PCI bus")
	}
	if !p.Guess {
		return Result{}, errors.New(`this guest's PCI tree is flat, and nothing in it shows which NIC is near which GPU. Choose one:
  on the hypervisor:  weft topo generate --vm CONFIG
  if you know:        weft topo generate --pair GPU=NIC,...
  at your own risk:   weft topo generate --guess`)
	}
	p.note(topotool.GuessMark + "GPUs and NICs are paired in the order of their addresses. Nothing confirms that they share a switch; a wrong pair is slow.")
	groups := make([]group, min(len(gpus), len(nics)))
	for _, devices := range [][]*topo.Device{gpus, nics} {
		for i, d := range devices {
			g := &groups[i*len(groups)/len(devices)]
			g.devices = append(g.devices, d)
		}
	}
	return p.writeGroups(groups)
}
