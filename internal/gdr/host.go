package gdr

import (
	"slices"
	"strings"
	"sync"

	"weft/internal/config"
	"weft/internal/host/sysroot"
)

// Vendor is a maker of GPUs. What holds for one says nothing about the other.
type Vendor string

// The vendors.
const (
	NVIDIA Vendor = "NVIDIA"
	AMD    Vendor = "AMD"
)

// GPU is a GPU on the PCI bus.
type GPU struct {
	Vendor  Vendor
	PCIPath string
}

// Host is what the files say about GPUDirect, before any NIC is asked.
type Host struct {
	GPUs []GPU

	mode       config.Switch
	vendors    []Vendor // those with a GPU or a driver here
	busVisible bool
	support    map[Vendor]func() vendorSupport
}

// vendorSupport is what one vendor's side of the kernel offers.
type vendorSupport struct {
	peerMemory, dmaBuf Support
}

const pciDevices = "/sys/bus/pci/devices"

var driverFiles = map[Vendor][]string{
	NVIDIA: {nvidiaVersion, "/dev/nvidiactl", "/sys/module/nvidia"},
	AMD:    {"/dev/kfd", "/sys/class/kfd/kfd"},
}

// Vendors lists those with a GPU or a driver here.
func (h Host) Vendors() []Vendor { return h.vendors }

// VendorsFor lists those whose GPUs a process may use. Its runtime, unless nil, decides that.
func (h Host) VendorsFor(runtime Runtime) []Vendor {
	if runtime != nil {
		return []Vendor{runtime.Vendor()}
	}
	return h.vendors
}

// Inspect reads a host's files.
func Inspect(root sysroot.Root, s config.Settings) Host {
	h := Host{mode: s.GDR, support: map[Vendor]func() vendorSupport{
		// On first need: the kernel's symbol table runs to megabytes.
		NVIDIA: sync.OnceValue(func() vendorSupport { return nvidiaSupport(root) }),
		AMD:    sync.OnceValue(func() vendorSupport { return amdSupport(root, s.IB) }),
	}}
	for _, id := range root.List(pciDevices) {
		h.busVisible = true
		if vendor, isGPU := gpuVendor(root, pciDevices+"/"+id); isGPU {
			h.GPUs = append(h.GPUs, GPU{Vendor: vendor, PCIPath: root.PCIPath(pciDevices + "/" + id)})
		}
	}
	h.findVendors(root, driverFiles)
	if len(h.vendors) == 0 {
		h.findVendors(root, map[Vendor][]string{NVIDIA: nvidiaPeerModules, AMD: amdPeerModules})
	}
	return h
}

func (h *Host) findVendors(root sysroot.Root, files map[Vendor][]string) {
	for _, vendor := range []Vendor{NVIDIA, AMD} {
		onBus := slices.ContainsFunc(h.GPUs, func(g GPU) bool { return g.Vendor == vendor })
		if onBus || slices.ContainsFunc(files[vendor], root.Exists) {
			h.vendors = append(h.vendors, vendor)
		}
	}
}

func gpuVendor(root sysroot.Root, dir string) (vendor Vendor, isGPU bool) {
	const display, accelerator = "0x03", "0x12"
	vendor, known := map[string]Vendor{"0x10de": NVIDIA, "0x1002": AMD}[root.Text(dir+"/vendor")]
	if !known {
		return "", false
	}
	class := root.Text(dir + "/class")
	return vendor, strings.HasPrefix(class, display) || strings.HasPrefix(class, accelerator)
}

// supportFor picks the vendor whose files count. A loaded runtime decides that.
func (h Host) supportFor(vendors []Vendor) vendorSupport {
	switch {
	case len(vendors) == 1:
		return h.support[vendors[0]]()
	case len(vendors) > 1:
		nvidia, amd := h.support[NVIDIA](), h.support[AMD]()
		return vendorSupport{peerMemory: either(nvidia.peerMemory, amd.peerMemory), dmaBuf: either(nvidia.dmaBuf, amd.dmaBuf)}
	case h.busVisible:
		none := newSupport(No, "no NVIDIA or AMD GPU")
		return vendorSupport{peerMemory: none, dmaBuf: none}
	}
	hidden := newSupport(Unknown, pciDevices+" is hidden, and no GPU driver shows in /sys/module, /proc or /dev", cureHidden)
	return vendorSupport{peerMemory: hidden, dmaBuf: hidden}
}

// either is the support for a job whose GPUs could be of either vendor.
func either(nvidia, amd Support) Support {
	both := nvidia.and(amd)
	if nvidia.Answer == amd.Answer {
		return both
	}
	return both.overridden(Unknown, "NVIDIA GPUs: "+nvidia.Answer.String()+", AMD GPUs: "+amd.Answer.String(), both.Cures...)
}

const cureHidden = "set " + config.EnvGDR + "=on if you know that the host has it"

// existing returns evidence for each of the files that is there.
func existing(root sysroot.Root, paths []string) (evidence []string) {
	for _, path := range paths {
		if root.Exists(path) {
			evidence = append(evidence, path+" exists")
		}
	}
	return evidence
}
