package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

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

func (e *examination) checkPorts() {
	if e.settings.Backend == config.BackendOFI {
		e.tell(topicPorts, "left to libfabric, as %s", e.shown(config.EnvBackend))
		return
	}
	selection, err := rdma.Choose(e.root, e.devices, e.settings.IB)
	if errors.Is(err, rdma.ErrNoDevices) || errors.Is(err, rdma.ErrDisabled) {
		e.tell(topicPorts, "none: %v", err)
		return
	}
	var failures []string
	for _, choice := range selection.Chosen {
		if failure := e.whyUnopened(e.deviceOf(choice)); failure != "" {
			failures = append(failures, failure)
			selection.LeftOut = append(selection.LeftOut, rdma.Omission{Port: choice.Port, Reason: "it cannot be opened"})
		} else {
			e.usePort(choice)
		}
	}
	e.tellLeftOut(selection.LeftOut)

	severity := finding.Problem
	if e.runsOnOtherNICs() {
		severity = finding.Warning
	}
	if err != nil && e.settings.IB.Err == nil { // a malformed setting has its own finding
		e.cite(finding.Finding{
			Severity: severity, ID: "no-port", Title: "no RDMA port can be used",
			Cure: "Correct the setting or the port; if TCP is what you want, set " + config.EnvIBDisable + "=1",
		}, err.Error())
	}
	e.cite(finding.Finding{
		Severity: severity, ID: "verbs", Title: "an RDMA device cannot be opened", Cure: "See what ibv_devinfo says of it",
	}, failures...)
	e.cite(finding.Finding{
		Severity: finding.Warning, ID: "port", Title: "the choice of RDMA ports or GIDs may not be as meant",
		Cure: "Correct the setting, or the port's addresses",
	}, selection.Warnings...)
	e.checkMTUs()
}

func (e *examination) whyUnopened(device rdma.Device) string {
	libraries := e.facts.Libraries
	if libraries.Verbs.Error != "" {
		return libraries.Verbs.Error
	}
	if opened, tried := libraries.Devices[device.Name]; tried {
		return opened.Error
	}
	if err := rdma.CheckNode(e.root, device); err != nil {
		return err.Error()
	}
	return ""
}

func (e *examination) usePort(port rdma.Choice) {
	mtu := e.facts.Libraries.Devices[port.Device].MTU[port.Number]
	e.ports = append(e.ports, port)
	e.Rails = append(e.Rails, Rail{Name: port.Identity.Name, RDMA: true, Address: port.GID.Addr.String(), MTU: mtu, SpeedMbps: port.RateMbps})
	traits := []string{string(port.LinkLayer), speed(port.RateMbps)}
	if mtu > 0 {
		traits = append(traits, "MTU "+strconv.Itoa(mtu))
	}
	e.tell(topicPorts, "%v %s, GID %v", port.Port, strings.Join(traits, ", "), port.GID)
	e.checkFlaps(port.String(), fmt.Sprintf("/sys/class/infiniband/%s/ports/%d/counters/link_downed", port.Device, port.Number))
}

func (e *examination) tellLeftOut(leftOut []rdma.Omission) {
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
		e.tell(topicPorts, "%s left out: %s", strings.Join(names, " "), reason)
	}
}

func (e *examination) checkMTUs() {
	for _, port := range e.ports {
		if port.LinkLayer == rdma.Ethernet && port.NetdevMTU > 0 && port.NetdevMTU <= largestRDMAMTU {
			e.Findings.Add(finding.Finding{
				Severity: finding.Note, ID: "mtu", Title: "RoCE runs with small packets",
				Evidence: []string{fmt.Sprintf("%s of %v has MTU %d", port.Netdev, port.Port, port.NetdevMTU)},
				Cure:     fmt.Sprintf("For packets of %d bytes, set an MTU of %d or more on every host and switch", largestRDMAMTU, jumboFrame),
			})
		}
	}
	rails := slices.DeleteFunc(slices.Clone(e.Rails), func(r Rail) bool { return !r.RDMA || r.MTU == 0 })
	if !slices.ContainsFunc(rails, func(r Rail) bool { return r.MTU != rails[0].MTU }) {
		return
	}
	var mtus []string
	for _, rail := range rails {
		mtus = append(mtus, fmt.Sprintf("%s has %d", rail.Name, rail.MTU))
	}
	e.Findings.Add(finding.Finding{
		Severity: finding.Warning, ID: "mtu", Title: "the RDMA ports differ in MTU",
		Evidence: []string{strings.Join(mtus, ", ")}, Cure: "Give their interfaces the same MTU; a connection uses the smaller of its two ends",
	})
}

func (e *examination) checkFlaps(link, counter string) {
	if count, _ := strconv.Atoi(e.root.Text(counter)); count >= manyFlaps {
		e.Findings.Add(finding.Finding{
			Severity: finding.Warning, ID: "flaps", Title: "a link keeps going down",
			Evidence: []string{fmt.Sprintf("%s has lost its link %d times (%s)", link, count, counter)},
			Cure:     "If the count still grows, check the cable, the transceiver and the switch port",
		})
	}
}
