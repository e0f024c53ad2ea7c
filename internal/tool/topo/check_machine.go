package topo

import (
	"fmt"
	"slices"
	"strings"

	"weft/internal/host/topo"
	"weft/internal/tool/finding"
)

func (c *checker) checkAgainstMachine() {
	var unmatched []string
	for e := range c.File.All() {
		id, err := ParseBusID(e.Get("busid"))
		if e.Name != "pci" || err != nil {
			continue
		}
		switch d := c.machine.Device(id); {
		case e.Holds("pci"):
			c.checkSwitch(e, d)
		case d != nil:
			c.checkLeaf(e, d)
		case !c.placesByName(e) && e.Get("class") != topo.SwitchClass:
			unmatched = append(unmatched, string(id))
		}
	}
	if len(unmatched) > 0 {
		c.add(finding.Problem, "unmatched", &topo.Element{}, "not on this machine, so NCCL drops them without a warning: "+strings.Join(unmatched, ", "),
			"the file needs the addresses that lspci -D shows here; "+cureByGenerate)
	}
	view := c.machine.View(c.File)
	var unlisted []string
	for _, d := range slices.Concat(c.machine.GPUs(), c.machine.Select(func(d *topo.Device) bool { return d.RDMA })) {
		if !view.NodeOf(d.ID).FromFile {
			unlisted = append(unlisted, d.Label())
		}
	}
	if len(unlisted) > 0 {
		c.add(finding.Warning, "unlisted", &topo.Element{}, "not in the file, so NCCL places them by sysfs: "+strings.Join(unlisted, ", "), "add those that jobs use")
	}
	c.Findings = append(c.Findings, slowLinks(c.machine, view)...)
}

// placesByName reports whether a pci element stands for a NIC of this machine, whatever its address.
func (c *checker) placesByName(pci *topo.Element) bool {
	for e := range pci.All() {
		name := e.Get("name")
		named := func(d *topo.Device) bool { return slices.Contains(d.Names, name) }
		if e.Name == "net" && (slices.Contains(c.machine.OffBus, name) || slices.ContainsFunc(c.machine.Devices, named)) {
			return true
		}
	}
	return false
}

func (c *checker) checkSwitch(e *topo.Element, actual *topo.Device) {
	if actual != nil && actual.Kind == topo.Switch {
		return
	}
	if actual != nil && actual.Kind != topo.Other {
		problem := fmt.Sprintf("the switch has the address of the %s %s, so NCCL loses what is inside it", strings.ToUpper(string(actual.Kind)), actual.Label())
		c.add(finding.Problem, "switch-is-device", e, problem, "put the devices side by side, inside a pci element with an unused address such as ffff:ff:01.0")
		return
	}
	if actual != nil {
		c.addRepaired(finding.Warning, "switch-address", e, fmt.Sprintf("the switch has the address of another device, %s, whose class NCCL takes", actual.ID))
		e.Set("busid", string(c.invent(actual.ID)))
	} else if class := e.Get("class"); !strings.HasPrefix(class, "0x0604") {
		c.Loads = c.Loads && class != ""
		c.addRepaired(finding.Problem, "switch-class", e, "an invented switch needs class "+topo.SwitchClass)
	}
	e.Set("class", topo.SwitchClass)
	if e.Get("link_speed") == "" {
		c.add(finding.Warning, "switch-link", e, "the invented switch has no link_speed, so NCCL takes 8 GT/s", "add the link_speed and link_width of the real one")
	}
}

func (c *checker) invent(old topo.BusID) topo.BusID {
	if c.invented[old] == "" {
		inFile := map[topo.BusID]bool{}
		for e := range c.File.All() {
			inFile[topo.BusID(e.Get("busid"))] = true
		}
		c.invented[old] = InventBusID(func(id topo.BusID) bool { return inFile[id] || c.machine.Device(id) != nil })
	}
	return c.invented[old]
}

// checkLeaf notices a file that is another machine's, though the address exists here.
func (c *checker) checkLeaf(e *topo.Element, d *topo.Device) {
	class := e.Get("class")
	claimsGPU, claimsNIC := strings.HasPrefix(class, "0x03") || e.Holds("gpu"), strings.HasPrefix(class, "0x02") || e.Holds("nic")
	switch {
	case claimsGPU && d.Kind != topo.GPU, claimsNIC && d.Kind != topo.NIC:
		c.add(finding.Problem, "wrong-device", e, fmt.Sprintf("%s is another kind of device on this machine: class %s", d.ID, topo.Printable(d.Class)), cureByGenerate)
	case d.Kind != topo.GPU && d.Kind != topo.NIC && class == "":
		c.add(finding.Problem, "wrong-device", e, fmt.Sprintf("%s is neither a GPU nor a NIC: class %s", d.ID, topo.Printable(d.Class)), cureByGenerate)
	}
}
