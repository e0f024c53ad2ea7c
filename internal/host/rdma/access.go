package rdma

import (
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weft/internal/advice"
	"weft/internal/host/sysroot"
)

const (
	verbsClassDir = "/sys/class/infiniband_verbs"
	nodeDir       = "/dev/infiniband"
	passDevices   = "Pass the device into the container: docker run --device=" + nodeDir + ", or an RDMA device plugin in Kubernetes"
)

// CheckNode says why this process cannot reach the device's node in /dev, if it cannot.
func CheckNode(root sysroot.Root, device Device) error {
	node := nodeOf(root, device)
	switch {
	case node == "" && root.Exists(nodeDir):
		return portNotice(advice.Do("Load the kernel's side of verbs: modprobe ib_uverbs"), "%s has no entry in %s", device.Name, verbsClassDir)
	case node == "":
		return portNotice(advice.Do("On the host, modprobe ib_uverbs. "+passDevices), "%s is in sysfs, but there is no %s", device.Name, nodeDir)
	case !root.Exists(node):
		return portNotice(advice.Do(passDevices), "%s is in sysfs, but its node %s is missing", device.Name, node)
	case root == sysroot.Live: // a saved tree does not keep permissions
		if err := unix.Access(node, unix.R_OK|unix.W_OK); err != nil {
			return portNotice(advice.Do("Give the node mode 0666, as rdma-core's udev rules do. "+passDevices),
				"%s: this user may not open %s (%v)", device.Name, node, err)
		}
	}
	return nil
}

func nodeOf(root sysroot.Root, device Device) string {
	for _, name := range root.List(verbsClassDir) {
		if root.Text(verbsClassDir+"/"+name+"/ibdev") == device.Name {
			return nodeDir + "/" + name
		}
	}
	return ""
}

// WhyUnlisted explains a device that is in sysfs but that libibverbs does not
// list. The library skips it in silence for either of two reasons.
func WhyUnlisted(root sysroot.Root, device Device) error {
	if err := CheckNode(root, device); err != nil {
		return err
	}
	provider := "provider library"
	if device.Driver != "" {
		provider += " for the " + strings.TrimSuffix(device.Driver, "_core") + " driver"
	}
	const install = "Install it where the job runs: ibverbs-providers on Debian and Ubuntu, libibverbs on RHEL, or the NIC vendor's package"
	return portNotice(advice.Do(install), "%s is in sysfs, but libibverbs has no %s", device.Name, provider)
}

// LacksDriver is for a host without RDMA devices. It reports whether the host has an
// InfiniBand card all the same, as when a new kernel came without the vendor's modules.
func LacksDriver(root sysroot.Root) bool {
	const devices, infiniBand = "/sys/bus/pci/devices/", "0x0207"
	return slices.ContainsFunc(root.List(devices), func(name string) bool {
		return strings.HasPrefix(root.Text(devices+name+"/class"), infiniBand)
	})
}
