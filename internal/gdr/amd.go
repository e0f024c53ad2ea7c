package gdr

import (
	"strings"

	"weft/internal/config"
	"weft/internal/host/sysroot"
)

const (
	peerSymbol    = "ib_register_peer_memory_client"
	numaBalancing = "/proc/sys/kernel/numa_balancing"
	biosVersion   = "/sys/devices/virtual/dmi/id/bios_version"

	peerToPeer, moveNotify = "CONFIG_PCI_P2PDMA", "CONFIG_DMABUF_MOVE_NOTIFY"
)

var amdPeerModules = []string{
	"/sys/kernel/mm/memory_peers/amdkfd/version",
	"/sys/kernel/memory_peers/amdkfd/version",
	"/sys/memory_peers/amdkfd/version",
}

func amdSupport(root sysroot.Root, s config.IB) vendorSupport {
	amd := vendorSupport{peerMemory: amdPeerMemory(root), dmaBuf: amdDMABuf(root)}
	// A Hyper-V guest is treated like any host, but for the one pairing that RCCL refuses there too.
	hyperV := strings.HasPrefix(root.Text(biosVersion), "Hyper-V UEFI Release")
	if hyperV && root.Text(numaBalancing) == "1" && !s.RelaxedOrdering {
		const (
			evidence = "a Hyper-V guest with kernel.numa_balancing=1 and " + config.EnvIBRelaxedOrdering + "=0"
			cure     = "run sysctl kernel.numa_balancing=0, or unset " + config.EnvIBRelaxedOrdering
		)
		amd.peerMemory, amd.dmaBuf = amd.peerMemory.overridden(No, evidence, cure), amd.dmaBuf.overridden(No, evidence, cure)
	}
	return amd
}

// amdgpu has its peer-memory client built in, so the kernel's interface is enough.
func amdPeerMemory(root sysroot.Root) Support {
	evidence, symbol := existing(root, amdPeerModules), hasFunction(root, peerSymbol)
	if symbol == Yes {
		evidence = append(evidence, kallsyms+" has "+peerSymbol)
	}
	switch {
	case len(evidence) > 0:
		return Support{Answer: Yes, Evidence: evidence}
	case symbol == Unknown:
		return newSupport(Unknown, "no memory_peers/amdkfd in /sys, and "+kallsyms+" is hidden", cureHidden)
	}
	return newSupport(No, "no memory_peers/amdkfd in /sys, and no "+peerSymbol+" in "+kallsyms,
		cures[AMD][PeerMemory])
}

func amdDMABuf(root sysroot.Root) Support {
	options, path := kernelOptions(root, peerToPeer, moveNotify)
	switch {
	case path == "":
		return newSupport(Unknown, "the kernel's configuration is hidden: no /boot/config-*, /proc/config.gz or copy in /lib/modules", cureHidden)
	case options[peerToPeer] == Yes && options[moveNotify] == Yes:
		return newSupport(Yes, path+" sets "+peerToPeer+" and "+moveNotify)
	case options[peerToPeer] == Yes && options[moveNotify] == Unknown:
		return newSupport(Unknown, path+" sets "+peerToPeer+" and does not know "+moveNotify, cureHidden)
	}
	var missing []string
	for _, option := range []string{peerToPeer, moveNotify} {
		if options[option] != Yes {
			missing = append(missing, option)
		}
	}
	lacking := strings.Join(missing, " and ")
	return newSupport(No, path+" lacks "+lacking, "boot a kernel with "+lacking)
}
