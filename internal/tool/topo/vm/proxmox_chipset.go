package vm

import (
	"errors"
	"fmt"
	"strings"
)

// chipset is the set of bridges that Proxmox gives an x86 guest.
type chipset struct {
	root *bus
	// first and third are the conventional buses that Proxmox calls pci.0 and pci.2.
	first, third *bus
	ports        map[int]*bus // by hostpci number; nil on i440fx
	// portless is for Windows 7, whose PCIe devices sit on the root bus.
	portless bool
}

// The slots of hostpci0 and up.
var (
	firstBusSlots = []int{0x10, 0x11, 0x1b, 0x1c}
	portlessSlots = [maxHostPCI]int{16, 17, 18, 19, 9, 10, 11, 12, 13, 14, 15, 21, 22, 23, 24, 25}
)

const (
	// Those past firstBusSlots continue on the third bus from this slot.
	thirdBusSlot = 0x0d
	builtInPorts = 4
	igdSlot      = 2
)

func newChipset(all settings) *chipset {
	c := &chipset{root: &bus{}, portless: all["ostype"] == "win7"}
	var second *bus
	if strings.Contains(partsOf(all["machine"], "type")["type"], "q35") {
		second = c.buildQ35(all)
	} else {
		second = c.buildI440FX(all)
	}
	if needsFifthBus(all) {
		second.bridge(0x1c, 0)
	}
	c.root.enumerate()
	return c
}

func (c *chipset) buildQ35(all settings) (second *bus) {
	c.ports = map[int]*bus{}
	for index := range maxHostPCI {
		if extra := index - builtInPorts; extra < 0 {
			c.ports[index] = c.root.bridge(0x1c, index)
		} else if hostPCI(all, index).isOn("pcie") && hostPCI(all, firstInSlot(index)).isOn("pcie") && !c.portless {
			// These come before the built-in ports, and so move hostpci0 to hostpci3.
			c.ports[index] = c.root.bridge(0x10+extra/maxFunctions, extra%maxFunctions)
		}
	}
	dmi := c.root.bridge(0x1e, 0)
	c.first, second, c.third = dmi.bridge(1, 0), dmi.bridge(2, 0), dmi.bridge(3, 0)
	return second
}

// firstInSlot is the hostpci whose added port is function 0 beside that of index.
// Without it, firmware and Linux skip the whole slot.
func firstInSlot(index int) int { return index - (index-builtInPorts)%maxFunctions }

func (c *chipset) buildI440FX(all settings) (second *bus) {
	if all["scsihw"] == "virtio-scsi-single" {
		c.root.bridge(5, 0)
	}
	c.first, second = c.root, c.root.bridge(0x1e, 0)
	for index := range maxHostPCI {
		if hostPCI(all, index).isOn("legacy-igd") {
			c.third = second.bridge(0x1e, 0)
			return second
		}
	}
	c.third = c.root.bridge(0x1f, 0)
	return second
}

func hostPCI(all settings, index int) settings {
	return partsOf(all[fmt.Sprintf("hostpci%d", index)], "host")
}

// needsFifthBus reports a third LSI controller; each takes seven disks.
func needsFifthBus(all settings) bool {
	if controller := all["scsihw"]; controller != "" && !strings.HasPrefix(controller, "lsi") {
		return false
	}
	for disk := 14; disk <= 30; disk++ {
		if all[fmt.Sprintf("scsi%d", disk)] != "" {
			return true
		}
	}
	return false
}

func (c *chipset) slotOf(index int, parts settings) (on *bus, slot int, err error) {
	switch pcie := parts.isOn("pcie"); {
	case pcie && c.ports == nil:
		return nil, 0, errors.New("pcie=1 needs machine: q35")
	case pcie && c.portless:
		return c.root, portlessSlots[index], nil
	case pcie && c.ports[index] == nil:
		return nil, 0, fmt.Errorf("the guest does not see its root port unless hostpci%d has pcie=1 too; number the devices without gaps", firstInSlot(index))
	case pcie:
		return c.ports[index], 0, nil
	case parts.isOn("legacy-igd"):
		return c.first, igdSlot, nil
	case index < len(firstBusSlots):
		return c.first, firstBusSlots[index], nil
	}
	return c.third, thirdBusSlot + index - len(firstBusSlots), nil
}
