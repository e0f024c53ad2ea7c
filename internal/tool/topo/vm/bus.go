package vm

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
)

// Route is the way to a function: the number of a root bus, then the slot and
// function of each bridge and of the device, as in 00/1c.0/00.0. Unlike a bus
// number, it does not change when a bridge is added elsewhere.
type Route string

// RouteOf reads a guest's device's route from its place in sysfs.
func RouteOf(d *topo.Device) Route {
	var steps []string
	for name := range strings.SplitSeq(d.Path, "/") {
		if !sysroot.IsBusID(name) {
			continue
		}
		parts := strings.Split(name, ":")
		if steps == nil {
			steps = append(steps, parts[1])
		}
		steps = append(steps, parts[2])
	}
	return Route(strings.Join(steps, "/"))
}

// position is a slot and a function on a bus.
type position struct{ slot, function int }

// bus is a root bus, or the one behind a bridge.
type bus struct {
	parent   *bus // nil for a root
	at       position
	children []*bus
	number   int
}

func (b *bus) bridge(slot, function int) *bus {
	child := &bus{parent: b, at: position{slot, function}}
	b.children = append(b.children, child)
	return child
}

// enumerate numbers the buses below b as SeaBIOS and OVMF do: depth first, in
// the order of the bridges' slots. It returns the last number given.
func (b *bus) enumerate() int {
	slices.SortFunc(b.children, func(x, y *bus) int {
		return cmp.Or(cmp.Compare(x.at.slot, y.at.slot), cmp.Compare(x.at.function, y.at.function))
	})
	last := b.number
	for _, child := range b.children {
		child.number = last + 1
		last = child.enumerate()
	}
	return last
}

func (b *bus) route(at position) Route {
	step := Route(fmt.Sprintf("/%02x.%x", at.slot, at.function))
	if b.parent == nil {
		return Route(fmt.Sprintf("%02x", b.number)) + step
	}
	return b.parent.route(b.at) + step
}

// place gives a device its route and, if that is sure, its address. Unknown
// bridges shift every bus but the roots.
func (c *Config) place(p *Passed, on *bus, at position) {
	p.Route = on.route(at)
	if c.WhyUnknown == "" || on.parent == nil {
		p.Guest = topo.NewBusID(0, on.number, at.slot, at.function)
	}
}

var addsBridges = regexp.MustCompile(`bridge|root-port|ioh3420|stream|pxb|readconfig|bus-reserve`)

const passesDevice = "vfio-pci"

// readArguments looks at arguments that go to QEMU past the configuration.
func (c *Config) readArguments(label, arguments string) {
	if addsBridges.MatchString(arguments) {
		c.WhyUnknown = label + " adds PCI bridges of its own"
	}
	if strings.Contains(arguments, passesDevice) {
		c.Notes = append(c.Notes, "Devices passed through by "+label+" are left out.")
	}
}

// Bridges counts those on the way.
func (r Route) Bridges() int { return max(strings.Count(string(r), "/")-1, 0) }
