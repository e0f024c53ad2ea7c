package gdr

import (
	"strings"

	"weft/internal/host/sysroot"
)

const nvidiaVersion = "/proc/driver/nvidia/version"

var nvidiaPeerModules = []string{
	"/sys/module/nvidia_peermem/version",
	"/sys/kernel/mm/memory_peers/nv_mem/version",
	"/sys/kernel/mm/memory_peers/nv_mem_nc/version",
}

func nvidiaSupport(root sysroot.Root) vendorSupport {
	return vendorSupport{peerMemory: nvidiaPeerMemory(root), dmaBuf: nvidiaDMABuf(root)}
}

// The kernel's peer-memory interface alone proves nothing here: NVIDIA's client of it is a module apart.
func nvidiaPeerMemory(root sysroot.Root) Support {
	if evidence := existing(root, nvidiaPeerModules); len(evidence) > 0 {
		return Support{Answer: Yes, Evidence: evidence}
	}
	if len(root.List("/sys/module")) == 0 {
		return newSupport(Unknown, "/sys/module is hidden", cureHidden)
	}
	return newSupport(No, "neither nvidia_peermem nor nv_peer_mem is loaded", cures[NVIDIA][PeerMemory])
}

func nvidiaDMABuf(root sysroot.Root) Support {
	switch version := root.Text(nvidiaVersion); {
	case version == "":
		return newSupport(Unknown, nvidiaVersion+" is hidden, or NVIDIA's driver is not loaded", cureHidden)
	case strings.Contains(version, "Open Kernel Module"):
		return newSupport(Yes, "NVIDIA's open kernel module is loaded")
	}
	return newSupport(No, "NVIDIA's closed kernel module is loaded", cures[NVIDIA][DMABuf])
}
