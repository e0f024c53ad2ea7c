package rails

// Ports are gathered into cards. Then like cards are gathered if they have the
// same nearest GPUs, and there are several cards for each of those.

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"weft/endpoint/transport"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/wire"
)

const (
	vendorNVIDIA = "0x10de"
	vendorAMD    = "0x1002"
	vendorVirtio = "0x1af4"
)

// abilities must be equal throughout a device, which can do only what all its rails can.
type abilities struct {
	transport   string
	gpu, dmaBuf bool
}

func abilitiesOf(nic transport.RailInfo) abilities {
	return abilities{nic.Transport, nic.GPU, nic.DMABuf}
}

type card struct {
	abilities
	slot, model string
}

// peers are cards that can stand in for each other. A storage NIC beside a
// GPU's own differs in one of these, and so do NICs that the user has put on different rails.
type peers struct {
	abilities
	bridge, model, railID string
	ports, speedMbps      int
}

func byPosition(root sysroot.Root, nics []transport.RailInfo) (groups []Group) {
	cards := map[card]Group{}
	for i, nic := range nics {
		if nic.StartsDown {
			continue
		}
		if nic.PCIPath == "" || isVirtual(root, nic.PCIPath) {
			groups = append(groups, Group{i})
			continue
		}
		c := card{abilitiesOf(nic), slotOf(nic.PCIPath), modelOf(root, nic.PCIPath)}
		cards[c] = append(cards[c], i)
	}

	var gpus []string
	if len(cards) > 1 {
		gpus = findGPUs(root)
	}
	alike := map[peers][]Group{}
	for c, ports := range cards {
		p := peers{c.abilities, bridgeToGPU(c.slot, gpus), c.model, nics[ports[0]].RailID, len(ports), nics[ports[0]].SpeedMbps}
		alike[p] = append(alike[p], ports)
	}
	for p, cards := range alike {
		slices.SortFunc(cards, func(a, b Group) int { return cmp.Compare(nics[a[0]].PCIPath, nics[b[0]].PCIPath) })
		for share := range slices.Chunk(cards, cardsPerGPU(len(cards), countBelow(p.bridge, gpus))) {
			ports := slices.Concat(share...)
			groups = slices.AppendSeq(groups, slices.Chunk(ports, divideUp(len(ports), divideUp(len(ports), wire.MaxRails))))
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return slices.Min(a) - slices.Min(b) })
	return groups
}

// CanJoinCards reports whether some choice among the host's RDMA devices would give a device of several cards.
func CanJoinCards(root sysroot.Root, devices []rdma.Device) bool {
	if len(devices) < 2 {
		return false
	}
	gpus, alike := findGPUs(root), map[peers][]string{}
	for _, d := range devices {
		if d.PCIPath == "" || isVirtual(root, d.PCIPath) {
			continue
		}
		slot := slotOf(d.PCIPath)
		p := peers{bridge: bridgeToGPU(slot, gpus), model: modelOf(root, d.PCIPath)}
		if !slices.Contains(alike[p], slot) {
			alike[p] = append(alike[p], slot)
		}
		if cardsPerGPU(len(alike[p]), countBelow(p.bridge, gpus)) > 1 {
			return true
		}
	}
	return false
}

func slotOf(function string) string { return strings.TrimSuffix(function, path.Ext(function)) }

func modelOf(root sysroot.Root, function string) string {
	return root.Text(function+"/vendor") + root.Text(function+"/device")
}

func divideUp(a, b int) int { return (a + b - 1) / b }

// cardsPerGPU leaves cards apart, for NCCL to deal out, unless each GPU can have an equal share.
func cardsPerGPU(cards, gpus int) int {
	if gpus == 0 || cards%gpus != 0 {
		return 1
	}
	return cards / gpus
}

// isVirtual knows functions whose position says nothing of the port behind them.
func isVirtual(root sysroot.Root, function string) bool {
	return root.Exists(function+"/physfn") || root.Text(function+"/vendor") == vendorVirtio
}

func findGPUs(root sysroot.Root) (gpus []string) {
	const devices = "/sys/bus/pci/devices/"
	const display, accelerator = "0x03", "0x12"
	for _, name := range root.List(devices) {
		if class := root.Text(devices + name + "/class"); !strings.HasPrefix(class, display) && !strings.HasPrefix(class, accelerator) {
			continue
		}
		// Every server has a display controller of some other make.
		if vendor := root.Text(devices + name + "/vendor"); vendor == vendorNVIDIA || vendor == vendorAMD {
			gpus = append(gpus, root.PCIPath(devices+name))
		}
	}
	return gpus
}

// bridgeToGPU returns the nearest PCI bridge above a slot that also leads to a
// GPU, or nothing if the way to each passes through the CPU.
func bridgeToGPU(slot string, gpus []string) string {
	for bridge := path.Dir(slot); sysroot.IsBusID(path.Base(bridge)); bridge = path.Dir(bridge) {
		if countBelow(bridge, gpus) > 0 {
			return bridge
		}
	}
	return ""
}

func countBelow(bridge string, gpus []string) (count int) {
	for _, gpu := range gpus {
		if bridge != "" && strings.HasPrefix(gpu, bridge+"/") {
			count++
		}
	}
	return count
}
