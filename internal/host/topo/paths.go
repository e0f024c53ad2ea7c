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
	numaNodes   = "/sys/devices/system/node"
	switchLinks = "/sys/kernel/pci_switch_link/virtual_switch_links"
	dmi         = "/sys/class/dmi/id"
	cpuInfo     = "/proc/cpuinfo"
	nvidiaGPUs  = "/proc/driver/nvidia/gpus"
)

// Contents lists, as glob patterns, the files whose text Read uses. A snapshot
// must hold them, and every symbolic link on the way to them.
var Contents = []string{
	pciDevices + "/*/class",
	pciDevices + "/*/vendor",
	pciDevices + "/*/device",
	pciDevices + "/*/subsystem_vendor",
	pciDevices + "/*/subsystem_device",
	pciDevices + "/*/numa_node",
	pciDevices + "/*/max_link_speed",
	pciDevices + "/*/max_link_width",
	netClass + "/*/address",
	numaNodes + "/node*/cpumap",
	dmi + "/sys_vendor",
	dmi + "/product_name",
	cpuInfo,
	nvidiaGPUs + "/*/information",
}

// Places lists, as glob patterns, the paths of which Read uses only that they
// exist and where their symbolic links lead. A snapshot must hold them too; an
// empty file or directory will do.
var Places = []string{
	pciDevices + "/*/physfn",
	pciDevices + "/*/drm/renderD*",
	rdmaClass + "/*/device",
	netClass + "/*/device",
	switchLinks + "/*/*",
	"/dev/nvidia[0-9]*",
	"/dev/dri/renderD*",
}
