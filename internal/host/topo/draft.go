package topo

import (
	"slices"
	"strconv"
	"strings"
)

// Draft is a topology file that states only what sysfs hides or understates. NCCL
// completes each element from sysfs as it places a device in it, and drops the others.
type Draft struct {
	System    *Element
	processor Processor
}

// NewDraft has an element for every NUMA node. NCCL up to 2.26 takes a node that is
// missing from the file for one of another host.
func (m *Machine) NewDraft(version string, processor Processor) Draft {
	d := Draft{&Element{Name: "system", Attrs: []Attr{{"version", version}}}, processor}
	var nodes []int
	for _, device := range m.Devices {
		nodes = append(nodes, device.NUMA)
	}
	for _, node := range slices.Sorted(slices.Values(nodes)) {
		d.cpu(node)
	}
	return d
}

func (d Draft) cpu(node int) *Element {
	id := strconv.Itoa(node)
	if e := d.find("numaid", id); e != nil {
		return e
	}
	// NCCL hangs a NIC that is not on PCI on the first of these, and then completes nothing.
	return d.System.Add("cpu", append([]Attr{{"numaid", id}}, d.processor.Attrs()...)...)
}

func (d Draft) find(key, value string) *Element {
	for e := range d.System.All() {
		if e.Get(key) == value {
			return e
		}
	}
	return nil
}

// Place puts a group of devices where its maker says that they are.
func (d Draft) Place(g Group) {
	parent := d.cpu(g.NUMA)
	if g.Switch != "" {
		parent = addPCI(parent, g.Switch)
		parent.Set("class", SwitchClass)
		parent.setLink(g.Link)
	}
	for _, device := range g.Devices {
		addPCI(parent, device.ID).setLink(g.Link)
	}
}

// SetLink states the link of a node, which is in a view of this file.
func (d Draft) SetLink(node *Node, link Link) { d.elementOf(node).setLink(link) }

func (d Draft) elementOf(node *Node) *Element {
	if node.Kind == CPU {
		return d.cpu(node.NUMA)
	}
	if e := d.find("busid", string(node.ID)); e != nil {
		return e
	}
	return addPCI(d.elementOf(node.parent), node.ID)
}

// addPCI keeps the order of addresses, as NCCL does for what it adds.
func addPCI(parent *Element, id BusID) *Element {
	e := parent.Add("pci", Attr{"busid", string(id)})
	slices.SortStableFunc(parent.Children, func(a, b *Element) int { return strings.Compare(a.Get("busid"), b.Get("busid")) })
	return e
}

func (e *Element) setLink(link Link) {
	if link.Known() {
		e.Set("link_speed", link.Speed())
		e.Set("link_width", strconv.Itoa(link.Width))
	}
}
