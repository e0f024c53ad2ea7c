package rdma

import (
	"errors"
	"slices"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/sysroot"
)

// Errors of Choose that deserve no warning: nothing is broken, and verbs is not for this host.
var (
	ErrNoDevices = errors.New("no InfiniBand or RoCE device in " + classDir)
	ErrDisabled  = errors.New(config.EnvIBDisable + " turns verbs off")
)

// Choice is a port to use. Its Netdev is that of the GID, which may be a VLAN.
type Choice struct {
	Port
	GID      GIDChoice
	Identity Identity
	// Rail and Plane are what NCCL_IB_HCA calls the port's place in the network, if anything.
	Rail, Plane string
}

// Omission is a port that is not used.
type Omission struct {
	Port   Port
	Reason string
}

// Selection is what came of each port.
type Selection struct {
	Chosen  []Choice // in the order of the devices
	LeftOut []Omission
	// Waiting has those of them that lack only a link or an address, and so have no GID.
	Waiting []Choice
	// Inactive has the ports that the filter lets through without naming them, and that are not active. They get no warning.
	Inactive []Port
	Warnings []advice.Notice
}

// Choose picks the ports to use among the devices, and the GID of each. If
// there is none the error says why, and the Selection still has what was left out.
func Choose(root sysroot.Root, devices []Device, s config.IB) (Selection, error) {
	switch {
	case s.Disable:
		return Selection{}, ErrDisabled
	case !slices.ContainsFunc(devices, Device.connects):
		return Selection{}, ErrNoDevices
	case s.Err != nil:
		return Selection{}, s.Err
	}
	c := chooser{root: root, settings: s}
	unmatched := unmatchedEntries(root, devices, s.HCA)
	for _, device := range devices {
		for _, port := range device.Ports {
			c.consider(device, port)
		}
	}
	if len(c.Chosen) == 0 {
		return c.Selection, c.whyNone(devices, unmatched)
	}
	identify(root, devices, nil, c.Chosen, s.MergeVFs)
	identify(root, devices, c.Chosen, c.Waiting, s.MergeVFs)
	c.Warnings = slices.Concat(filterWarnings(root, devices, s, unmatched), c.warnings.all(), checkPartitions(root, c.Chosen, s.PKeyIndex))
	return c.Selection, nil
}

// connects reports whether queue pairs of the device can be connected by address.
// iWARP needs the connection manager, and EFA has no reliable connections.
func (d Device) connects() bool {
	return !d.IWARP && slices.ContainsFunc(d.Ports, func(p Port) bool { return p.LinkLayer == InfiniBand || p.LinkLayer == Ethernet })
}

type chooser struct {
	Selection
	root     sysroot.Root
	settings config.IB
	warnings grouped
	unusable grouped // why each port that the filter lets through was left out
}

func (c *chooser) consider(device Device, port Port) {
	filter := c.settings.HCA
	named := !filter.Exclude && namesExactly(filter, port)
	switch {
	case !filter.MatchPort(port.Device, port.Number):
		c.LeftOut = append(c.LeftOut, Omission{port, "not selected by " + showFilter(filter)})
		return
	case !device.connects():
		c.omit(port, portNotice(advice.Cure{}, "it is neither InfiniBand nor RoCE"), named)
		return
	case port.State != Active:
		if c.omit(port, WhyInactive(port), named); !named {
			c.Inactive = append(c.Inactive, port)
		}
		c.await(port)
		return
	}
	gid, err := ChooseGID(c.root, port, c.settings)
	if err != nil {
		c.omit(port, advice.From(advice.Port, err), named || !errors.Is(err, ErrNoGID))
		c.await(port)
		return
	}
	if gid.Warning != nil {
		c.warnings.add(port, *gid.Warning)
	}
	if gid.Netdev != "" {
		port.setNetdev(c.root, gid.Netdev)
	}
	c.Chosen = append(c.Chosen, choiceOf(filter, port, gid))
}

// await passes over the functions of other containers, whose interfaces are not here.
func (c *chooser) await(port Port) {
	if port.LinkLayer == InfiniBand || port.LinkLayer == Ethernet && port.NetdevMTU > 0 {
		c.Waiting = append(c.Waiting, choiceOf(c.settings.HCA, port, GIDChoice{}))
	}
}

// omit leaves a port out, with a warning if the user is likely to expect it.
func (c *chooser) omit(port Port, reason advice.Notice, expected bool) {
	c.LeftOut = append(c.LeftOut, Omission{port, reason.Error()})
	c.unusable.add(port, reason)
	if reason.Text = "left out: " + reason.Text; expected {
		c.warnings.add(port, reason)
	}
}

// WhyInactive gives the state of a port that is not active, and what to check.
func WhyInactive(port Port) advice.Notice {
	const text = "the port is %s"
	switch {
	case port.State == Init:
		return portNotice(advice.Do("Check that one runs on the fabric"), text+": it has a link, but no subnet manager has configured it", port.State)
	case port.State == Down && port.LinkLayer == Ethernet && port.Netdev != "":
		return portNotice(advice.Do("Check that "+port.Netdev+" is up, then the cable and the switch port"), text, port.State)
	case port.State == Down:
		return portNotice(advice.Do("Check the cable and the switch port"), text, port.State)
	}
	return portNotice(advice.Cure{}, text, port.State)
}

// whyNone ends in the cure for the first port or, if the filter lets none through, in the nearest filter that does.
func (c *chooser) whyNone(devices []Device, unmatched []string) error {
	filter, nearest := c.settings.HCA, nearestFilter(c.root, devices, c.settings)
	unusable := c.unusable.all()
	if len(unusable) == 0 {
		if filter.Exclude {
			unmatched = []string{"it excludes every port"}
		}
		return portNotice(nearest, "%s matches nothing: %s. This host has %s", showFilter(filter), brief(unmatched, "; "), deviceNames(devices))
	}
	var reasons []string
	for _, notice := range unusable {
		reasons = append(reasons, notice.Text)
	}
	cure := unusable[0].Cure
	if cure.Changes == nil && nearest.Changes != nil {
		if cure.Before != "" {
			cure.Before += ", or "
		}
		cure = nearest.Between(cure.Before, "")
	}
	return portNotice(cure, "no RDMA port is usable: %s", brief(append(reasons, unmatched...), "; "))
}
