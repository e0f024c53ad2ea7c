package generate

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
	"weft/internal/tool/topo/vm"
)

// passed is a GPU or NIC of the hypervisor on its way into the guest.
type passed struct {
	vm.Passed
	device *topo.Device
}

func (d passed) String() string { return d.Label + " (" + string(d.Host) + ")" }

// OnHypervisor carries the host's true tree over to a guest's addresses.
// guest is a snapshot of that guest, or nil.
func OnHypervisor(host *topotool.Machine, config *vm.Config, guest *topotool.Machine, options Options) (Result, error) {
	p := newPlan(options, host.Processor, guest)
	p.note("The tree is the hypervisor's, for the devices of a " + config.Format + ".")
	for _, note := range config.Notes {
		p.note(note)
	}
	if host.Guest {
		p.note("This hypervisor is itself a virtual machine, so its tree may not be the hardware's.")
	}
	devices, err := p.gpusAndNICs(host, config)
	if err != nil {
		return Result{}, err
	}
	var onHost []*topo.Device
	for _, d := range devices {
		onHost = append(onHost, d.device)
	}
	p.Library = p.Library.ForGPUs(onHost)
	view := host.ViewOf(nil, onHost)
	p.cpus = view.CPUs
	isSwitch := func(n *topo.Node) bool { return n.Kind == topo.Switch }
	if len(p.cpus) == 1 && !slices.ContainsFunc(p.cpus[0].Children, isSwitch) && !p.Force && !looksSwitched(devices) {
		return p.emptyFile("on the hypervisor these devices are on one NUMA node and behind no switch")
	}
	if err := p.locate(devices, view, config.WhyUnknown); err != nil {
		return Result{}, err
	}
	for _, d := range devices {
		view.NodeOf(d.Host).ID, p.classes[d.Guest] = d.Guest, d.device.Class
	}
	for _, cpu := range p.cpus {
		p.renameSwitches(cpu)
	}
	p.renumberNodes(config)
	return p.write()
}

// looksSwitched reports devices behind two levels of bridges, which the guest's NCCL takes for a switch.
func looksSwitched(devices []passed) bool {
	return slices.ContainsFunc(devices, func(d passed) bool { return d.Route.Bridges() > 1 })
}

func (p *plan) gpusAndNICs(host *topotool.Machine, config *vm.Config) (devices []passed, err error) {
	for _, entry := range config.Passed {
		d := passed{entry, host.Device(entry.Host)}
		switch {
		case d.device == nil:
			return nil, fmt.Errorf("%s is not on this machine; run on the VM's hypervisor, or name its snapshot with --sysroot", d)
		case d.device.Kind != topo.GPU && d.device.Kind != topo.NIC:
			continue
		case slices.ContainsFunc(devices, func(other passed) bool { return other.Host == d.Host }):
			return nil, fmt.Errorf("%s is passed through twice", d)
		case mayBeElsewhere(host, d) && !p.Guess:
			return nil, fmt.Errorf("%s comes from a mapping whose devices are in different places, and Proxmox picks one as the VM starts; "+
				"write the address that qm showcmd prints in a copy of the configuration, or use --guess", d.Label)
		case mayBeElsewhere(host, d):
			p.note(topotool.GuessMark + d.String() + " is taken to be the first free device of its mapping.")
		}
		// NCCL in the guest sees this very function, whatever driver the hypervisor has on it.
		bare := *d.device
		bare.Names, bare.RDMA = nil, false
		d.device = &bare
		devices = append(devices, d)
	}
	if !slices.ContainsFunc(devices, func(d passed) bool { return d.device.Kind == topo.GPU }) {
		return nil, errors.New("the VM is given no NVIDIA or AMD GPU")
	}
	return devices, nil
}

func mayBeElsewhere(host *topotool.Machine, d passed) bool {
	return slices.ContainsFunc(d.Alternatives, func(id topo.BusID) bool {
		other := host.Device(id)
		return other != nil && (other.NUMA != d.device.NUMA || host.SwitchAbove(other) != host.SwitchAbove(d.device))
	})
}

// renameSwitches gives new addresses, as the hypervisor's may be those of other devices in the guest.
func (p *plan) renameSwitches(node *topo.Node) {
	if node.Kind == topo.Switch {
		id := p.invent(topo.SwitchClass)
		p.invented[node.ID], node.ID = id, id
		defer p.completeLinks(node)
	}
	for _, child := range node.Children {
		p.renameSwitches(child)
	}
}

// renumberNodes turns the hypervisor's NUMA nodes into the guest's, if each has its own there.
func (p *plan) renumberNodes(config *vm.Config) {
	guestNode := map[int]int{}
	for _, node := range slices.Backward(slices.Sorted(maps.Keys(config.HostNode))) {
		guestNode[config.HostNode[node]] = node
	}
	if config.Nodes == 1 && len(p.cpus) == 1 {
		guestNode[p.cpus[0].NUMA] = 0
	}
	isBound := !slices.ContainsFunc(p.cpus, func(cpu *topo.Node) bool {
		_, bound := guestNode[cpu.NUMA]
		return !bound
	})
	all := topotool.FirstCPUs(config.CPUs)
	if p.guest != nil {
		all = cmp.Or(p.guest.AllCPUs(), all)
	}
	for i, cpu := range p.cpus {
		if !isBound {
			p.note("The VM's NUMA nodes are not bound to the hypervisor's. Each cpu element keeps one of the hypervisor's nodes apart, and its affinity is every CPU.")
			cpu.NUMA, p.affinity[i] = i, all
		} else if cpu.NUMA = guestNode[cpu.NUMA]; p.guest != nil {
			p.affinity[cpu.NUMA] = p.guest.Affinity[cpu.NUMA]
		}
	}
}
