package softnic

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"strconv"
	"strings"

	"weft/internal/host/topo/topotest"
)

// function is a PCI function.
type function struct {
	class, vendor, part uint32
	socket              int
}

func (h *Host) writeTree(spec HostSpec) {
	machine := topotest.Host
	if spec.Virtual {
		machine = topotest.Guest
	}
	h.writeFiles("", machine("1", "2"))
	h.WriteFile("/proc/driver/rtc", "")
	h.WriteFile("/sys/module/ib_core/refcnt", "1")
	nics, firstBus := h.NICs, 0x10
	if _, bus, _ := strings.Cut(spec.RealGPU, ":"); bus != "" && bus < "80" {
		firstBus = 0x80
	}
	for number, s := range spec.Switches {
		h.writeSwitch(firstBus+0x10*number, s, &spec, nics)
		nics = nics[len(s.NICs):]
	}
	if len(h.GPUs) > 0 {
		h.writeGPUDriver(spec)
	}
}

// writeSwitch writes a root complex with a root port, a switch, and the cards behind that.
func (h *Host) writeSwitch(bus int, s SwitchSpec, host *HostSpec, nics []*NIC) {
	bridge := function{0x060400, 0x1000, 0xc030, s.Socket}
	rootPort := h.writeFunction(fmt.Sprintf("/sys/devices/pci0000:%02x/0000:%02[1]x:01.0", bus), bridge)
	upstream := h.writeFunction(fmt.Sprintf("%s/0000:%02x:00.0", rootPort, bus+1), bridge)
	slots := 0
	nextCard := func() string {
		downstream := h.writeFunction(fmt.Sprintf("%s/0000:%02x:%02x.0", upstream, bus+2, slots), bridge)
		slots++
		return fmt.Sprintf("%s/0000:%02x:00", downstream, bus+2+slots)
	}
	gpu := function{0x030200, 0x10de, 0x2330, s.Socket}
	if host.AMD {
		gpu = function{0x120000, 0x1002, 0x74a1, s.Socket}
	}
	for range s.GPUs {
		slot, address := path.Split(nextCard() + ".0")
		h.writeFunction(slot+cmp.Or(host.RealGPU, address), gpu)
		host.RealGPU = ""
	}
	card, number := "", 0
	for i, spec := range s.NICs {
		if number++; !spec.SameCard {
			card, number = nextCard(), 0
		}
		f := function{0x020000, spec.Profile.Vendor, spec.Profile.Part, s.Socket}
		if spec.Profile.InfiniBand {
			f.class = 0x020700
		}
		nics[i].writeFiles(h.writeFunction(fmt.Sprint(card, ".", number), f), number)
	}
}

func (h *Host) writeFunction(dir string, f function) string {
	h.writeFiles(dir, map[string]string{
		"class": fmt.Sprintf("%#06x", f.class), "vendor": fmt.Sprintf("%#04x", f.vendor), "device": fmt.Sprintf("%#04x", f.part),
		"max_link_speed": "32.0 GT/s PCIe", "max_link_width": "16", "numa_node": strconv.Itoa(f.socket),
	})
	h.link("/sys/bus/pci/devices/"+path.Base(dir), "../../.."+strings.TrimPrefix(dir, "/sys"))
	h.link(dir+"/subsystem", "/sys/bus/pci")
	// NCCL finds a function by way of its bus.
	bus := "/pci_bus/" + path.Base(dir)[:len("0000:00")]
	if _, err := os.Lstat(h.path("/sys/class" + bus)); err != nil {
		h.WriteFile(path.Dir(dir)+bus+"/uevent", "")
		h.link("/sys/class"+bus, "../.."+strings.TrimPrefix(path.Dir(dir), "/sys")+bus)
	}
	return dir
}

func (h *Host) writeFiles(dir string, files map[string]string) {
	for name, text := range files {
		h.WriteFile(dir+"/"+name, text)
	}
}

func (h *Host) writeGPUDriver(spec HostSpec) {
	peerMemory := "/sys/module/nvidia_peermem/version"
	switch {
	case spec.AMD:
		peerMemory = "/sys/kernel/mm/memory_peers/amdkfd/version"
	case spec.DMABuf:
		h.WriteFile("/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86")
	default:
		h.WriteFile("/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86")
	}
	if !spec.NoPeerMemory {
		h.WriteFile(peerMemory, "1.0")
	}
}

// The class has the device's folder itself, and no link to it, so that the test finds it outside the host too.
func (n *NIC) dir() string { return "/sys/class/infiniband/" + n.Name }

// writeFiles describes the NIC. The functions of one card share their system GUID.
func (n *NIC) writeFiles(pciPath string, function int) {
	guid := func(value uint64) string {
		return fmt.Sprintf("%04x:%04x:%04x:%04x", value>>48, uint16(value>>32), uint16(value>>16), uint16(value))
	}
	h, driver := n.host, "/sys/bus/pci/drivers/"+n.Profile.Driver
	h.writeFiles(n.dir(), map[string]string{"node_type": "1: CA", "node_guid": guid(n.guid()), "sys_image_guid": guid(n.guid() - uint64(function))})
	h.link(n.dir()+"/device", "../../.."+strings.TrimPrefix(pciPath, "/sys"))
	h.WriteFile(driver+"/uevent", "")
	h.link(pciPath+"/driver", driver)
	for _, p := range n.Ports {
		p.writeFiles()
	}
}

func (p *Port) dir() string { return fmt.Sprint(p.nic.dir(), "/ports/", p.Number) }

func (p *Port) writeFiles() {
	h, profile := p.nic.host, p.nic.Profile
	layer := "InfiniBand"
	if !profile.InfiniBand {
		const headers = 104
		layer = "Ethernet"
		h.WriteFile("/sys/class/net/"+p.Netdev+"/mtu", strconv.Itoa(128<<p.shared.mtu+headers))
	}
	h.writeFiles(p.dir(), map[string]string{"link_layer": layer, "rate": fmt.Sprintf("%d Gb/sec (4X NDR)", profile.Gbps)})
	p.writeState()
	p.writeGIDs()
}

func (p *Port) writeState() {
	files := map[string]string{"state": "4: ACTIVE", "phys_state": "5: LinkUp", "lid": fmt.Sprintf("%#x", p.shared.lid)}
	if p.shared.down {
		files["state"], files["phys_state"] = "1: DOWN", "3: Disabled"
	}
	for i, key := range p.shared.pkeys {
		files[fmt.Sprint("pkeys/", i)] = fmt.Sprintf("%#04x", key)
	}
	p.nic.host.writeFiles(p.dir(), files)
}

// writeGIDs gives an entry its attributes before its address, so that no reader sees half of one.
func (p *Port) writeGIDs() {
	h := p.nic.host
	for i, gid := range p.GIDs() {
		file := func(kind string) string { return fmt.Sprint(p.dir(), "/", kind, "/", i) }
		if gid.RoCEVersion != 0 {
			h.WriteFile(file("gid_attrs/types"), map[int]string{1: "IB/RoCE v1", 2: "RoCE v2"}[gid.RoCEVersion])
			h.WriteFile(file("gid_attrs/ndevs"), p.Netdev)
		}
		h.WriteFile(file("gids"), gid.text())
	}
}
