package rdma

import (
	"cmp"
	"slices"
	"strings"

	"weft/internal/host/sysroot"
)

// Identity is how a port is described to NCCL.
type Identity struct {
	// Name is the device's, with the port added where two ports would share it:
	// NCCL takes equal names as one device.
	Name string
	// GUID and Port differ for any two ports, or NCCL would give them one port's bandwidth.
	GUID uint64
	Port int
	// PCIPath is the same for the functions of one card. It always exists.
	PCIPath string
}

// identify leaves the earlier ports as they are.
func identify(root sysroot.Root, devices []Device, earlier, chosen []Choice, mergeVFs bool) {
	for i, choice := range chosen {
		device := devices[slices.IndexFunc(devices, func(d Device) bool { return d.Name == choice.Device })]
		id := Identity{
			Name:    device.Name,
			GUID:    cmp.Or(device.SystemGUID, device.NodeGUID),
			Port:    choice.Number,
			PCIPath: cardPath(root, device.PCIPath, mergeVFs),
		}
		if len(keep(slices.Concat(earlier, chosen), func(c Choice) bool { return c.Device == device.Name })) > 1 {
			id.Name = choice.String()
		}
		for slices.ContainsFunc(slices.Concat(earlier, chosen[:i]), func(c Choice) bool { return c.Identity.clashes(id) }) {
			id.Port++
		}
		chosen[i].Identity = id
	}
}

func (id Identity) clashes(other Identity) bool {
	sameCard := id.GUID == other.GUID || id.PCIPath != "" && id.PCIPath == other.PCIPath
	return sameCard && id.Port == other.Port
}

// cardPath finds the first function of the card. NCCL gets there by zeroing the
// slot and function, which in a virtual machine lands on some other device; so
// only what sysfs confirms is merged here.
func cardPath(root sysroot.Root, path string, mergeVFs bool) string {
	if path == "" {
		return ""
	}
	if mergeVFs {
		path = cmp.Or(root.PCIPath(path+"/physfn"), path)
	}
	first := path[:len(path)-1] + "0"
	const networkClass = "0x02"
	if root.Text(first+"/vendor") == root.Text(path+"/vendor") && strings.HasPrefix(root.Text(first+"/class"), networkClass) {
		return first
	}
	return path
}
