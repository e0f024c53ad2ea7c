package topo

import (
	"cmp"
	"slices"
	"strconv"
)

// Node is a NUMA node, a switch, a GPU or a NIC in NCCL's tree.
type Node struct {
	Kind     Kind     `json:"kind"`
	ID       BusID    `json:"busid,omitempty"`
	Names    []string `json:"names,omitempty"`
	NUMA     int      `json:"numa"`
	Link     Link     `json:"link,omitzero"` // towards the CPU
	FromFile bool     `json:"from_file"`
	Linked   []BusID  `json:"linked,omitempty"` // switches with a direct link to this one
	Children []*Node  `json:"children,omitempty"`
	Line     int      `json:"-"` // in the topology file, if it is from there

	parent *Node
	model  Model
}

// View is the tree that NCCL builds for a job that uses every GPU and NIC.
type View struct {
	CPUs []*Node

	machine *Machine
	byID    map[BusID]*Node
	byName  map[string]*Node
	placed  map[BusID]*Node // by the device's own address
}

// View builds NCCL's tree from a topology file, which may be nil, and sysfs.
func (m *Machine) View(file *Element) *View {
	return m.ViewOf(file, slices.Concat(m.GPUs(), m.NICs()))
}

// ViewOf is View for a job that uses the given devices.
func (m *Machine) ViewOf(file *Element, devices []*Device) *View {
	v := &View{machine: m, byID: map[BusID]*Node{}, byName: map[string]*Node{}, placed: map[BusID]*Node{}}
	if file != nil {
		for _, e := range file.Children {
			if numa, err := strconv.Atoi(e.Get("numaid")); e.Name == "cpu" && err == nil {
				cpu := v.cpu(numa)
				cpu.FromFile = true
				v.load(e, cpu)
			}
		}
	}
	for _, d := range devices {
		node := v.nodeFor(d)
		node.Kind, node.Names, v.placed[d.ID] = d.Kind, append(node.Names, d.Names...), node
	}
	for _, name := range m.OffBus {
		if node := v.byName[name]; node != nil {
			node.Kind, node.Names = NIC, append(node.Names, name)
		}
	}
	v.CPUs = prune(v.CPUs)
	slices.SortFunc(v.CPUs, func(a, b *Node) int { return cmp.Compare(a.NUMA, b.NUMA) })
	for _, cpu := range v.CPUs {
		cpu.flattenBroadcom()
	}
	return v
}

// NodeOf returns where a GPU or NIC is, or nil.
func (v *View) NodeOf(id BusID) *Node { return v.placed[id] }

// Parent returns the next node towards the CPU, or nil.
func (n *Node) Parent() *Node { return n.parent }

// Lacks reports whether the other node is neither n nor behind it.
func (n *Node) Lacks(other *Node) bool { return other != n && !slices.Contains(other.ancestors(), n) }

func (v *View) cpu(numa int) *Node {
	if i := slices.IndexFunc(v.CPUs, func(n *Node) bool { return n.NUMA == numa }); i >= 0 {
		return v.CPUs[i]
	}
	v.CPUs = append(v.CPUs, &Node{Kind: CPU, NUMA: numa})
	return v.CPUs[len(v.CPUs)-1]
}

func (n *Node) adopt(child *Node) *Node {
	child.parent, child.NUMA = n, n.NUMA
	n.Children = append(n.Children, child)
	return child
}

// load copies what is inside an element of the file.
func (v *View) load(outer *Element, parent *Node) {
	for _, e := range outer.Children {
		switch e.Name {
		case "pcilink":
			parent.Linked = append(parent.Linked, BusID(Printable(e.Get("target"))))
		case "nic":
			nic := parent
			if parent.Kind == CPU {
				nic = parent.adopt(&Node{Kind: Switch, FromFile: true})
			}
			for _, net := range e.Children {
				v.byName[net.Get("name")] = nic
			}
		case "pci":
			node := parent.adopt(v.newNode(BusID(Printable(e.Get("busid")))))
			node.override(e)
			v.load(e, node)
		}
	}
}

// newNode starts every node as a switch; a device in use then takes its own.
func (v *View) newNode(id BusID) *Node {
	node := &Node{Kind: Switch, ID: id}
	if d := v.machine.Device(id); d != nil {
		node.Link, node.model, node.Linked = d.Link, d.Model, slices.Clone(d.linked)
	}
	if v.byID[id] == nil {
		v.byID[id] = node
	}
	return node
}

func (n *Node) override(e *Element) {
	n.FromFile, n.Line = true, e.Line
	if speed, stated := e.Lookup("link_speed"); stated {
		n.Link.GTs = SpeedAsNCCL(speed)
	}
	if width, stated := e.Lookup("link_width"); stated {
		n.Link.Width = ParseWidth(width)
	}
	if _, stated := e.Lookup("vendor"); stated {
		n.model = Model{e.Get("vendor"), e.Get("device"), e.Get("subsystem_vendor"), e.Get("subsystem_device")}
	}
}

// nodeFor finds a device by name, then by address, and else adds it from sysfs.
func (v *View) nodeFor(d *Device) *Node {
	for _, name := range d.Names {
		if node := v.byName[name]; node != nil {
			return node
		}
	}
	d = v.machine.Card(d)
	if node := v.byID[d.ID]; node != nil {
		return node
	}
	if above := v.machine.SwitchAbove(d); above != nil {
		return v.nodeFor(above).adopt(v.newNode(d.ID))
	}
	return v.cpu(d.NUMA).adopt(v.newNode(d.ID))
}

// prune drops the branches that lead to no device in use.
func prune(nodes []*Node) []*Node {
	return slices.DeleteFunc(nodes, func(n *Node) bool {
		n.Children = prune(n.Children)
		return len(n.Children) == 0 && n.Kind != GPU && n.Kind != NIC
	})
}
