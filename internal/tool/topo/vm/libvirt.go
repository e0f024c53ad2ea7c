package vm

import (
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/host/topo"
)

type domain struct {
	XMLName xml.Name `xml:"domain"`
	CPUs    string   `xml:"vcpu"`
	Type    struct {
		Arch string `xml:"arch,attr"`
	} `xml:"os>type"`
	Cells  []struct{} `xml:"cpu>numa>cell"`
	Memory struct {
		HostNodes string `xml:"nodeset,attr"`
	} `xml:"numatune>memory"`
	Bindings []struct {
		Cell      int    `xml:"cellid,attr"`
		HostNodes string `xml:"nodeset,attr"`
	} `xml:"numatune>memnode"`
	Controllers []controller `xml:"devices>controller"`
	HostDevices []hostDevice `xml:"devices>hostdev"`
	Interfaces  []hostDevice `xml:"devices>interface"`
	Arguments   []struct {
		Value string `xml:"value,attr"`
	} `xml:"commandline>arg"`
}

type hostDevice struct {
	Type   string   `xml:"type,attr"`
	Source *address `xml:"source>address"`
	Guest  *address `xml:"address"`
	MAC    struct {
		Address string `xml:"address,attr"`
	} `xml:"mac"`
}

type address struct {
	Type     string `xml:"type,attr"`
	Domain   string `xml:"domain,attr"`
	Bus      string `xml:"bus,attr"`
	Slot     string `xml:"slot,attr"`
	Function string `xml:"function,attr"`
}

// isPlaced is false for an address that libvirt is yet to choose.
func (a *address) isPlaced() bool { return a != nil && a.Type == "pci" && a.Bus+a.Slot != "" }

// numbers reads each part as C does: 0x10, 020 and 16 are the same.
func (a *address) numbers() (domain, busNumber int, at position, err error) {
	read := func(name, text string, most uint64) int {
		number, parseErr := strconv.ParseUint(cmp.Or(strings.TrimSpace(text), "0"), 0, 32)
		if parseErr != nil || number > most {
			err = fmt.Errorf("the %s of a PCI address is %s, not a number from 0 to %#x", name, config.Quote(text), most)
		}
		return int(number)
	}
	domain, busNumber = read("domain", a.Domain, 0xffffffff), read("bus", a.Bus, 0xff)
	at = position{read("slot", a.Slot, 0x1f), read("function", a.Function, 7)}
	return domain, busNumber, at, err
}

func parseLibvirt(text string) (*Config, error) {
	var d domain
	if err := topo.NewXMLDecoder(text).Decode(&d); err != nil {
		return nil, errors.New("not a libvirt domain: " + topo.Printable(err.Error()))
	}
	c := &Config{Format: "libvirt domain", HostNode: map[int]int{}}
	if err := c.readLibvirtCPUs(d); err != nil {
		return nil, err
	}
	for _, argument := range d.Arguments {
		c.readArguments("qemu:commandline", argument.Value)
	}
	buses, err := c.readControllers(d)
	if err != nil {
		return nil, err
	}
	for _, device := range append(d.HostDevices, d.Interfaces...) {
		switch device.Type {
		case "mdev":
			c.Notes = append(c.Notes, "A mediated device is left out.")
		case "pci", "hostdev":
			if err := c.readHostDevice(device, buses); err != nil {
				return nil, err
			}
		}
	}
	if len(c.Passed) == 0 {
		return nil, errors.New("no hostdev element passes a PCI device through")
	}
	c.WhyUnknown = cmp.Or(c.WhyUnknown, unplaced(c.Passed))
	return c, nil
}

const cureByDump = "; virsh dumpxml prints the addresses that libvirt chose"

func unplaced(passed []Passed) string {
	for _, p := range passed {
		if p.Guest == "" {
			return "the XML gives it no place in the guest" + cureByDump
		}
	}
	return ""
}

func (c *Config) readLibvirtCPUs(d domain) (err error) {
	if c.Nodes = max(len(d.Cells), 1); c.Nodes == 1 {
		c.bind(0, d.Memory.HostNodes)
	}
	for _, binding := range d.Bindings {
		c.bind(binding.Cell, binding.HostNodes)
	}
	c.CPUs, err = parseCount("vcpu", cmp.Or(d.CPUs, "1"))
	return err
}

func (c *Config) readHostDevice(device hostDevice, buses map[int]*bus) error {
	if device.Source == nil {
		return errors.New("a hostdev has no source address")
	}
	domain, busNumber, at, err := device.Source.numbers()
	if err != nil {
		return err
	}
	p := Passed{Label: "hostdev", Host: topo.NewBusID(domain, busNumber, at.slot, at.function), MAC: strings.ToLower(device.MAC.Address)}
	if device.Guest.isPlaced() {
		_, index, at, err := device.Guest.numbers()
		if err != nil {
			return err
		}
		// The bus of a guest's address is a controller's index, not a bus number.
		if on := buses[index]; on != nil {
			c.place(&p, on, at)
		}
	}
	c.Passed = append(c.Passed, p)
	return nil
}
