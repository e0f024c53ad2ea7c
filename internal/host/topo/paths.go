// Package topo models a machine's PCI tree, and what NCCL makes of it with or
// without a topology file.
package topo

// EnvFile names the topology file.
const EnvFile = "NCCL_TOPO_FILE"

// DefaultFile is what NCCL loads when NCCL_TOPO_FILE is not set.
const DefaultFile = "/var/run/nvidia-topologyd/virtualTopology.xml"

const (
	pciDevices  = "/sys/bus/pci/devices"
	rdmaClass   = "/sys/class/infiniband"
	netClass    = "/sys/class/net"
	switchLinks = "/sys/kernel/pci_switch_link/virtual_switch_links"
	nvidiaGPUs  = "/proc/driver/nvidia/gpus"
)

// Paths lists, as glob patterns, the files that Read uses. A snapshot
// must hold them, and every symbolic link on the way to them.
var Paths = []string{
	pciDevices + "/*/class",
	pciDevices + "/*/vendor",
	pciDevices + "/*/device",
	pciDevices + "/*/subsystem_vendor",
	pciDevices + "/*/subsystem_device",
	pciDevices + "/*/numa_node",
	pciDevices + "/*/max_link_speed",
	pciDevices + "/*/max_link_width",
	nvidiaGPUs + "/*/information",
	pciDevices + "/*/physfn",
	pciDevices + "/*/drm/renderD*",
	rdmaClass + "/*/device",
	netClass + "/*/device",
	switchLinks + "/*/*",
	"/dev/nvidia[0-9]*",
	"/dev/dri/renderD*",
}
