package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/rdma"
	"weft/internal/tool/finding"
)

const (
	largestRDMAMTU = 4096
	// jumboFrame has room for the largest RDMA packet and its RoCE headers.
	jumboFrame = 4200
	// manyFlaps is more than booting and a few repairs explain.
	manyFlaps = 20
	// maxNamed keeps a host with many NICs on one screen.
	maxNamed = 4
)

func (c *checker) checkPorts() {
	switch {
	case c.use == onlyProfiler && !c.takesOwnVerbs():
		c.describe(topicPorts, "left to the network that %s takes", c.library())
		return
	case c.use == onlyProfiler:
	case c.settings.Backend == config.BackendOFI:
		c.describe(topicPorts, "left to libfabric, as %s", c.shown(config.EnvBackend))
		return
	case c.settings.Backend == config.BackendTCP:
		c.describe(topicPorts, "none: %s turns verbs off", c.shown(config.EnvBackend))
		return
	}
	selection, err := rdma.Choose(c.root, c.devices, c.settings.IB)
	hasNoFallback := c.use == onlyProfiler && strings.EqualFold(c.value(config.EnvNet), "IB")
	if errors.Is(err, rdma.ErrNoDevices) || errors.Is(err, rdma.ErrDisabled) {
		c.describe(topicPorts, "none: %v", err)
		if hasNoFallback {
			c.addIfAny(finding.Finding{
				Severity: finding.Problem, ID: "no-port", Title: c.library() + " will find no network, and fail to start", Cure: c.spell(c.howToSelectWeft()),
			}, c.shown(config.EnvNet), err.Error())
		}
		return
	}
	var failures []advice.Notice
	for _, choice := range selection.Chosen {
		if failure := c.openFailure(c.deviceOf(choice)); failure.Text != "" {
			failures = append(failures, failure)
			selection.LeftOut = append(selection.LeftOut, rdma.Omission{Port: choice.Port, Reason: "it cannot be opened"})
		} else {
			c.usePort(choice)
		}
	}
	c.describeLeftOut(selection.LeftOut)

	severity := finding.Problem
	if !hasNoFallback && (c.runsOnOtherNICs() || c.use == onlyProfiler) {
		severity = finding.Warning
	}
	if err != nil && c.settings.IB.Err == nil { // a malformed setting has its own finding
		c.cite(finding.Finding{
			Severity: severity, ID: "no-port", Title: "no RDMA port can be used",
			Cure: c.spell(advice.Set(config.EnvBackend, "tcp").Between("correct the setting or the port; if TCP is what you want, ", "")),
		}, advice.From(advice.Port, err))
	}
	c.cite(finding.Finding{
		Severity: severity, ID: "verbs", Title: "an RDMA device cannot be opened", Cure: "See what ibv_devinfo says of it",
	}, failures...)
	for _, warning := range slices.Concat(selection.Warnings, c.missedPorts(selection.Inactive)) {
		f := finding.Finding{
			Severity: finding.Warning, ID: "port", Title: "the choice of RDMA ports or GIDs may not be as meant",
			Cure: "Correct the setting, or the port's addresses",
		}
		if warning.Kind == advice.PartitionKey {
			f.Severity, f.ID, f.Title = finding.Problem, "partition-key", "an RDMA port cannot reach its peers with this partition key"
		}
		c.cite(f, warning)
	}
	c.checkUnequalPorts()
	c.checkMTUs()
}

// missedPorts finds the inactive ports that seem meant for jobs. Many hosts also have some that were never cabled.
func (c *checker) missedPorts(inactive []rdma.Port) (notices []advice.Notice) {
	filter := c.settings.IB.HCA
	isSelective := !filter.Exclude && slices.ContainsFunc(c.devices, func(d rdma.Device) bool { return !filter.Match(d.Name) })
	for _, port := range inactive {
		wasSetUp := port.State == rdma.Init || c.count(linkDowned(port)) > 0
		if port.LinkLayer == rdma.Ethernet {
			wasSetUp = slices.ContainsFunc(rdma.ReadGIDs(c.root, port), func(gid rdma.GID) bool { return !gid.Addr.IsLinkLocalUnicast() })
		}
		if len(c.ports) > 0 && (isSelective || wasSetUp) {
			why := rdma.WhyInactive(port)
			notices = append(notices, advice.Notice{
				Text: fmt.Sprintf("%v: left out: %s", port, why.Text),
				Cure: rdma.Only(c.devices, c.ports).Between(cmp.Or(why.Cure.Before, "Bring it up")+". If jobs should not use it, ", ""),
			})
		}
	}
	return notices
}

func linkDowned(port rdma.Port) string {
	return fmt.Sprintf("/sys/class/infiniband/%s/ports/%d/counters/link_downed", port.Device, port.Number)
}

func (c *checker) count(counter string) int {
	count, _ := strconv.Atoi(c.root.Text(counter))
	return count
}

func (c *checker) openFailure(device rdma.Device) advice.Notice {
	libraries := c.facts.Libraries
	if libraries.Verbs.Error != "" {
		return libraries.Verbs.Notice()
	}
	if opened, tried := libraries.Devices[device.Name]; tried {
		return opened.Notice()
	}
	if err := rdma.CheckNode(c.root, device); err != nil {
		return advice.From(advice.Port, err)
	}
	return advice.Notice{}
}

func (c *checker) usePort(port rdma.Choice) {
	mtu := c.facts.Libraries.Devices[port.Device].MTU[port.Number]
	c.ports = append(c.ports, port)
	c.Rails = append(c.Rails, Rail{Name: port.Identity.Name, RDMA: true, Address: port.GID.Addr.String(), MTU: mtu, SpeedMbps: port.RateMbps})
	traits := []string{string(port.LinkLayer), speed(port.RateMbps)}
	if mtu > 0 {
		traits = append(traits, "MTU "+strconv.Itoa(mtu))
	}
	c.describe(topicPorts, "%v %s, GID %v", port.Port, strings.Join(traits, ", "), port.GID)
	c.checkFlaps(port.String(), linkDowned(port.Port))
}

func (c *checker) describeLeftOut(leftOut []rdma.Omission) {
	var reasons []string
	ports := map[string][]string{}
	for _, omission := range leftOut {
		if ports[omission.Reason] == nil {
			reasons = append(reasons, omission.Reason)
		}
		ports[omission.Reason] = append(ports[omission.Reason], omission.Port.String())
	}
	for _, reason := range reasons {
		names := ports[reason]
		if more := len(names) - maxNamed; more > 0 {
			names = append(names[:maxNamed], fmt.Sprintf("and %d more", more))
		}
		c.describe(topicPorts, "%s left out: %s", strings.Join(names, " "), reason)
	}
}

func (c *checker) checkMTUs() {
	for _, port := range c.ports {
		if port.LinkLayer == rdma.Ethernet && port.NetdevMTU > 0 && port.NetdevMTU <= largestRDMAMTU {
			c.Findings.Add(finding.Finding{
				Severity: finding.Note, ID: "mtu", Title: "RoCE runs with small packets",
				Evidence: []string{fmt.Sprintf("%s of %v has MTU %d", port.Netdev, port.Port, port.NetdevMTU)},
				Cure:     fmt.Sprintf("For packets of %d bytes, set an MTU of %d or more on every host and switch", largestRDMAMTU, jumboFrame),
			})
		}
	}
	rails := slices.DeleteFunc(slices.Clone(c.Rails), func(r Rail) bool { return !r.RDMA || r.MTU == 0 })
	if !slices.ContainsFunc(rails, func(r Rail) bool { return r.MTU != rails[0].MTU }) {
		return
	}
	var mtus []string
	for _, rail := range rails {
		mtus = append(mtus, fmt.Sprintf("%s has %d", rail.Name, rail.MTU))
	}
	c.Findings.Add(finding.Finding{
		Severity: finding.Warning, ID: "mtu", Title: "the RDMA ports differ in MTU",
		Evidence: []string{strings.Join(mtus, ", ")}, Cure: "Give their interfaces the same MTU; a connection uses the smaller of its two ends",
	})
}

func (c *checker) checkFlaps(link, counter string) {
	if count := c.count(counter); count >= manyFlaps {
		c.Findings.Add(finding.Finding{
			Severity: finding.Warning, ID: "flaps", Title: "a link keeps going down",
			Evidence: []string{fmt.Sprintf("%s has lost its link %d times (%s)", link, count, counter)},
			Cure:     "If the count still grows, check the cable, the transceiver and the switch port",
		})
	}
}
