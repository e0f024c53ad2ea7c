package topo

import (
	"regexp"
	"slices"
	"strings"

	"weft/internal/gdr"
	"weft/internal/host/sysroot"
)

var (
	deviceMinor = regexp.MustCompile(`Device Minor:\s*(\d+)`)
	nvidiaNode  = regexp.MustCompile(`^nvidia\d+$`)
)

// gpuUsable is false only on evidence: the driver offers other GPUs, and not this one.
func gpuUsable(root sysroot.Root, gpu *Device, vendor gdr.Vendor) bool {
	if vendor == gdr.AMD {
		own, offered := renderNodes(root, gpu.Path+"/drm"), renderNodes(root, "/dev/dri")
		return len(own) == 0 || len(offered) == 0 || slices.Contains(offered, own[0])
	}
	if driven := root.List(nvidiaGPUs); len(driven) > 0 && !slices.Contains(driven, string(gpu.ID)) {
		return false
	}
	minor := deviceMinor.FindStringSubmatch(root.Text(nvidiaGPUs + "/" + string(gpu.ID) + "/information"))
	offered := root.List("/dev")
	return minor == nil || !slices.ContainsFunc(offered, nvidiaNode.MatchString) || slices.Contains(offered, "nvidia"+minor[1])
}

func renderNodes(root sysroot.Root, dir string) []string {
	return slices.DeleteFunc(root.List(dir), func(name string) bool { return !strings.HasPrefix(name, "renderD") })
}
