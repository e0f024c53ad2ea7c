package cluster

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/log"
	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// These keep an inventory within a message, and a peer's within reason.
const (
	maxNICs, maxTraits, maxFindings, maxEvidence = 64, 150, 20, 8
	maxName, maxText                             = 100, 500
)

// inventory is what a host says of itself.
type inventory struct {
	NICs []NIC `json:"nics"`
	// Down has the interfaces and RDMA devices that have no link. One is true if it has an address, and so is meant to be up.
	Down map[string]bool `json:"down,omitzero"`
	// Traits should be the same on all hosts: versions, and settings by their variables' names.
	Traits   map[string]string `json:"traits"`
	Findings finding.List      `json:"findings"`
}

const (
	traitRelease   = "weft's version"
	traitLibfabric = "libfabric's version"
	traitVerbs     = "libibverbs's version"
)

// ownSettings are meant to differ between hosts.
var ownSettings = []string{"NCCL_HOSTID", "NCCL_DEBUG_FILE", "NCCL_TOPO_DUMP_FILE", "NCCL_GRAPH_DUMP_FILE"}

// takeInventory also returns the interface of each NIC, which is empty if it has none.
func takeInventory(facts probe.Facts, report doctor.Report) (taken inventory, interfaces []string) {
	taken.Traits = map[string]string{
		traitRelease: facts.Release, traitLibfabric: facts.Libraries.Libfabric.Version, traitVerbs: facts.Libraries.Verbs.Version,
	}
	for name, variable := range facts.Env {
		if !slices.Contains(ownSettings, name) && !strings.HasPrefix(name, "WEFT_") {
			taken.Traits[name] = config.Quote(config.Clean(variable.Value))
		}
	}
	for _, f := range report.Findings {
		if f.Severity != finding.Note {
			taken.Findings = append(taken.Findings, f)
		}
	}
	devices := rdma.ListDevices(sysroot.Live)
	for _, device := range facts.Weft.Devices {
		names := strings.Split(device.Name, "+")
		for _, name := range names {
			nic := NIC{Name: name, Card: Card{SpeedMbps: device.SpeedMbps / len(names), RDMA: true, Virtual: device.PCIPath == ""}}
			interfaces = append(interfaces, nic.describe(facts, report.Rails, devices))
			taken.NICs = append(taken.NICs, nic)
		}
	}
	taken.Down = findDown(facts.Links, devices)
	return taken.cleaned(), interfaces
}

func findDown(links []netif.Link, devices []rdma.Device) map[string]bool {
	down := map[string]bool{}
	for _, link := range links {
		if !link.Running {
			down[link.Name] = slices.ContainsFunc(link.Addrs, func(p netip.Prefix) bool { return p.Addr().IsGlobalUnicast() })
		}
	}
	for _, device := range devices {
		for _, port := range device.Ports {
			if port.State != rdma.Active {
				down[strings.TrimSuffix(port.String(), ":1")] = down[port.Netdev]
			}
		}
	}
	return down
}

// describe returns the NIC's interface. One of libfabric's is not among the rails that doctor knows.
func (n *NIC) describe(facts probe.Facts, rails []doctor.Rail, devices []rdma.Device) (netdev string) {
	if at := slices.IndexFunc(rails, func(r doctor.Rail) bool { return r.Name == n.Name }); at >= 0 {
		n.Address, n.MTU, n.SpeedMbps, n.RDMA = rails[at].Address, rails[at].MTU, rails[at].SpeedMbps, rails[at].RDMA
	}
	address, _ := netip.ParseAddr(n.Address)
	for _, link := range facts.Links {
		for _, prefix := range link.Addrs {
			if prefix.Addr() == address.Unmap().WithZone("") && (n.RDMA || link.Name == n.Name) {
				netdev, n.Address = link.Name, prefix.String()
			}
		}
	}
	if !n.RDMA {
		driver := netif.DriverOf(n.Name)
		n.Driver, n.Firmware = strings.TrimSpace(driver.Name+" "+driver.Version), driver.Firmware
		return n.Name
	}
	name, _, _ := strings.Cut(strings.TrimSuffix(n.Name, "-rdm"), ":")
	for _, device := range devices {
		if device.Name == name {
			n.Driver = strings.TrimSpace(device.Driver + " " + sysroot.Live.Text("/sys/module/"+device.Driver+"/version"))
			n.Firmware, n.Virtual = sysroot.Live.Text("/sys/class/infiniband/"+name+"/fw_ver"), device.PCIPath == ""
		}
	}
	return netdev
}

// cleaned bounds an inventory, and makes its text safe to print.
func (i inventory) cleaned() inventory {
	clean := inventory{Down: map[string]bool{}, Traits: map[string]string{}}
	for _, name := range sortedKeys(i.Down)[:min(len(i.Down), maxNICs)] {
		clean.Down[log.Excerpt(name, maxName)] = i.Down[name]
	}
	for _, nic := range i.NICs[:min(len(i.NICs), maxNICs)] {
		for _, text := range []*string{&nic.Name, &nic.Address, &nic.Driver, &nic.Firmware} {
			*text = log.Excerpt(*text, maxName)
		}
		nic.MTU, nic.SpeedMbps = max(nic.MTU, 0), max(nic.SpeedMbps, 0)
		clean.NICs = append(clean.NICs, NIC{Name: nic.Name, Card: nic.Card})
	}
	for _, name := range sortedKeys(i.Traits)[:min(len(i.Traits), maxTraits)] {
		clean.Traits[log.Excerpt(name, maxName)] = log.Excerpt(i.Traits[name], maxText)
	}
	for _, f := range i.Findings[:min(len(i.Findings), maxFindings)] {
		kept := finding.Finding{Severity: finding.Warning, ID: hostName(f.ID), Title: log.Excerpt(f.Title, maxText), Cure: log.Excerpt(f.Cure, maxText)}
		if f.Severity == finding.Problem {
			kept.Severity = f.Severity
		}
		for _, line := range f.Evidence[:min(len(f.Evidence), maxEvidence)] {
			kept.Evidence = append(kept.Evidence, log.Excerpt(line, maxText))
		}
		clean.Findings = append(clean.Findings, kept)
	}
	return clean
}

func (n NIC) subnet() netip.Prefix {
	prefix, _ := netip.ParsePrefix(n.Address)
	return prefix.Masked()
}

func sortedKeys[K cmp.Ordered, V comparable](m map[K]V) []K { return slices.Sorted(maps.Keys(m)) }
