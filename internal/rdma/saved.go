package rdma

// Paths lists, as patterns, the files that this package reads.
func Paths() []string {
	paths := []string{
		verbsClassDir + "/*/ibdev", nodeDir + "/*", "/sys/class/net/*/mtu",
		"/proc/self/limits", "/proc/self/status", "/proc/self/uid_map",
	}
	for _, attribute := range []string{
		"node_guid", "sys_image_guid", "node_type", "parent",
		"device/driver", "device/vendor", "device/class", "device/physfn", "device/net/*/dev_port",
		"ports/*/state", "ports/*/rate", "ports/*/lid", "ports/*/link_layer",
		"ports/*/gids/*", "ports/*/gid_attrs/types/*", "ports/*/gid_attrs/ndevs/*",
	} {
		paths = append(paths, classDir+"/*/"+attribute)
	}
	return paths
}
