package topo

import (
	"fmt"
	"slices"
	"strings"
)

func (c *checker) checkAgainstMachine() {
	var unmatched []string
	for e := range c.File.All() {
		id, err := ParseBusID(e.Get("busid"))
		if e.Name != "pci" || err != nil {
			continue
		}
		switch d := c.machine.Device(id); {
		case e.holds("pci"):
			c.checkSwitch(e, d)
		case d != nil:
			c.checkLeaf(e, d)
		case !c.placesByName(e) && e.Get("class") != SwitchClass:
			unmatched = append(unmatched, string(id))
		}
	}
	if len(unmatched) > 0 {
		c.found(Error, "unmatched", &Element{}, "not on this machine, so NCCL drops them without a warning: "+strings.Join(unmatched, ", "),
			"the file needs the addresses that lspci -D shows here; "+cureByGenerate)
	}
	view := c.machine.View(c.File)
	var unlisted []string
	for _, d := range slices.Concat(c.machine.GPUs(), c.machine.Select(func(d *Device) bool { return d.RDMA })) {
		if !view.placed[d.ID].FromFile {
			unlisted = append(unlisted, d.Label())
		}
	}
	if len(unlisted) > 0 {
		c.found(Warning, "unlisted", &Element{}, "not in the file, so NCCL places them by sysfs: "+strings.Join(unlisted, ", "), "add those that jobs use")
	}
	c.Findings = append(c.Findings, view.slowLinks()...)
}

// placesByName reports whether a pci element stands for a NIC of this machine, whatever its address.
func (c *checker) placesByName(pci *Element) bool {
	for e := range pci.All() {
		name := e.Get("name")
		named := func(d *Device) bool { return slices.Contains(d.Names, name) }
		if e.Name == "net" && (slices.Contains(c.machine.OffBus, name) || slices.ContainsFunc(c.machine.Devices, named)) {
			return true
		}
	}
	return false
}

func (c *checker) checkSwitch(e *Element, actual *Device) {
	if actual != nil && actual.Kind == Switch {
		return
	}
	if actual != nil && actual.Kind != Other {
		problem := fmt.Sprintf("the switch has the address of the %s %s, so NCCL loses what is inside it", strings.ToUpper(string(actual.Kind)), actual.Label())
		c.found(Error, "switch-is-device", e, problem, "put the devices side by side, inside a pci element with an unused address such as ffff:ff:01.0")
		return
	}
	if actual != nil {
		c.repaired(Warning, "switch-address", e, fmt.Sprintf("the switch has the address of another device, %s, whose class NCCL takes", actual.ID))
		e.Set("busid", string(InventBusID(c.isTaken)))
	} else if class := e.Get("class"); !strings.HasPrefix(class, "0x0604") {
		c.Loads = c.Loads && class != ""
		c.repaired(Error, "switch-class", e, "an invented switch needs class "+SwitchClass)
	}
	e.Set("class", SwitchClass)
	if e.Get("link_speed") == "" {
		c.found(Warning, "switch-link", e, "the invented switch has no link_speed, so NCCL takes 8 GT/s", "add the link_speed and link_width of the real one")
	}
}

func (c *checker) isTaken(id BusID) bool {
	for e := range c.File.All() {
		if e.Get("busid") == string(id) {
			return true
		}
	}
	return c.machine.Device(id) != nil
}

// checkLeaf notices a file that is another machine's, though the address exists here.
func (c *checker) checkLeaf(e *Element, d *Device) {
	class := e.Get("class")
	saysGPU, saysNIC := strings.HasPrefix(class, "0x03") || e.holds("gpu"), strings.HasPrefix(class, "0x02") || e.holds("nic")
	switch {
	case saysGPU && d.Kind != GPU, saysNIC && d.Kind != NIC:
		c.found(Error, "wrong-device", e, fmt.Sprintf("%s is another kind of device on this machine: class %s", d.ID, Printable(d.Class)), cureByGenerate)
	case d.Kind != GPU && d.Kind != NIC && class == "":
		c.found(Error, "wrong-device", e, fmt.Sprintf("%s is neither a GPU nor a NIC: class %s", d.ID, Printable(d.Class)), cureByGenerate)
	}
}
