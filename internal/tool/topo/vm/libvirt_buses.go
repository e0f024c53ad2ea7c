package vm

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

type controller struct {
	Type   string `xml:"type,attr"`
	Index  *int   `xml:"index,attr"`
	Model  string `xml:"model,attr"`
	Target struct {
		BusNumber *uint8 `xml:"busNr,attr"`
	} `xml:"target"`
	At *address `xml:"address"`
}

// readControllers returns the numbered buses by their controllers' indexes.
// It leaves out those whose place the XML does not give.
func (c *Config) readControllers(d domain) (map[int]*bus, error) {
	if arch := d.Type.Arch; !slices.Contains([]string{"", "x86_64", "i686", "aarch64"}, arch) {
		c.WhyUnknown = "only the layout of x86 and Arm guests is known"
		return nil, nil
	}
	controllers := slices.DeleteFunc(d.Controllers, func(k controller) bool { return k.Type != "pci" || strings.HasSuffix(k.Model, "-root") })
	if slices.ContainsFunc(controllers, func(k controller) bool { return k.Index == nil }) {
		c.WhyUnknown = "a PCI controller has no index" + cureByDump
		controllers = nil
	}
	// libvirt requires a controller's index to be above that of its bus.
	slices.SortFunc(controllers, func(a, b controller) int { return cmp.Compare(*a.Index, *b.Index) })
	buses := map[int]*bus{0: {}}
	roots := []*bus{buses[0]}
	for _, k := range controllers {
		if buses[*k.Index] != nil {
			return nil, fmt.Errorf("two PCI controllers have index %d", *k.Index)
		}
		behind, err := k.attach(buses)
		switch {
		case err != nil:
			return nil, fmt.Errorf("PCI controller %d: %w", *k.Index, err)
		case behind == nil:
			c.WhyUnknown = fmt.Sprintf("the XML gives PCI controller %d no place%s", *k.Index, cureByDump)
		case k.Model == "pci-expander-bus":
			// This expander brings a bridge of its own.
			roots, buses[*k.Index] = append(roots, behind), behind.bridge(0, 0)
		case behind.parent == nil:
			roots, buses[*k.Index] = append(roots, behind), behind
		default:
			buses[*k.Index] = behind
		}
	}
	for _, root := range roots {
		if root.enumerate() > 0xff {
			return nil, fmt.Errorf("the buses below bus %d run past 255", root.number)
		}
	}
	return buses, nil
}

// attach returns the bus that a controller provides, or nil if its place is open.
func (k controller) attach(buses map[int]*bus) (*bus, error) {
	if strings.HasSuffix(k.Model, "-expander-bus") {
		if k.Target.BusNumber == nil {
			return nil, nil
		}
		return &bus{number: int(*k.Target.BusNumber)}, nil
	}
	if !k.At.isPlaced() {
		return nil, nil
	}
	_, index, at, err := k.At.numbers()
	if err != nil || buses[index] == nil {
		return nil, err
	}
	return buses[index].bridge(at.slot, at.function), nil
}
