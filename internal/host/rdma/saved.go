package rdma

import (
	"fmt"

	"weft/internal/host/sysroot"
)

// Paths lists, as patterns, the files that this package reads. It leaves out
// the empty entries of GID and partition tables, of which a port can have a thousand.
func Paths(root sysroot.Root) []string {
	paths := []string{
		verbsClassDir + "/*/ibdev", nodeDir + "/*", "/sys/class/net/*/mtu",
		"/proc/self/limits", "/proc/self/status", "/proc/self/uid_map",
	}
	for _, attribute := range []string{
		"node_guid", "sys_image_guid", "node_type", "parent",
		"device/driver", "device/vendor", "device/class", "device/physfn", "device/net/*/dev_port",
		"ports/*/state", "ports/*/rate", "ports/*/lid", "ports/*/link_layer",
	} {
		paths = append(paths, classDir+"/*/"+attribute)
	}
	for _, port := range allPorts(ListDevices(root)) {
		for index, key := range readPartitions(root, port) {
			if key != 0 || index == 0 {
				paths = append(paths, fmt.Sprintf("%s/pkeys/%d", port.dir(), index))
			}
		}
		for _, gid := range ReadGIDs(root, port) {
			for _, table := range []string{"gids", "gid_attrs/types", "gid_attrs/ndevs"} {
				paths = append(paths, fmt.Sprintf("%s/%s/%d", port.dir(), table, gid.Index))
			}
		}
	}
	return paths
}
