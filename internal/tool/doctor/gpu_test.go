package doctor_test

import (
	"encoding/binary"
	"path"
	"testing"

	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo/topotest"
	"weft/internal/tool/doctor/probe"
)

var (
	pciSwitch, slot = topotest.Switch(topotest.Bridge.On(0), 0x10, 2)

	modules = systree.Files{"/sys/module/ib_core/refcnt": "3"}
	peermem = systree.Files{"/sys/module/nvidia_peermem/version": "550.90.07"}
	peerAPI = systree.Files{"/proc/kallsyms": "ffffffffc0a01000 t ib_register_peer_memory_client\t[ib_core]\n"}
)

func nvidiaDriver(kind string) systree.Files {
	return systree.Files{"/proc/driver/nvidia/version": "NVRM version: NVIDIA UNIX " + kind + " Kernel Module"}
}

// bridgeConfig has one other capability, and then ACS.
func bridgeConfig(device string, control uint16) systree.Files {
	config := make([]byte, 4096)
	binary.LittleEndian.PutUint32(config[0x100:], 0x148<<20|0x0001)
	binary.LittleEndian.PutUint32(config[0x148:], 0x000d)
	binary.LittleEndian.PutUint16(config[0x14e:], control)
	return systree.Files{"/sys/devices/" + path.Dir(device) + "/config": string(config)}
}

func iommu(mode string) systree.Files {
	return systree.Files{
		"/sys/devices/" + slot(0) + "/iommu_group": systree.Link("/sys/kernel/iommu_groups/7"), "/sys/kernel/iommu_groups/7/type": mode,
	}
}

func TestNVIDIAGPUDirect(t *testing.T) {
	const no = "warning gpudirect"
	oldNIC := func(f *probe.Facts) { f.Libraries.Devices["mlx5_0"] = probe.VerbsDevice{DMABuf: unix.EOPNOTSUPP} }
	runCases(t, layers{topotest.Host("ff"), pciSwitch, topotest.GPU.On(0).At(slot(0)), addressedNIC("mlx5_0", slot(1))}, []hostCase{
		{name: "nvidia_peermem", files: layers{peermem}, output: texts("yes, by peer memory", "GPU 0000:13:00.0: mlx5_0 PIX yes", "ACS unknown")},
		{name: "the older peer memory module", files: layers{{"/sys/kernel/mm/memory_peers/nv_mem/version": "1.0"}}, output: texts("yes, by peer memory")},
		{name: "open kernel module", files: layers{modules, nvidiaDriver("Open")}, output: texts("yes, by dma-buf")},
		{name: "NIC without dma-buf", files: layers{modules, nvidiaDriver("Open")}, facts: oldNIC, findings: no, output: texts("too old", "PIX no")},
		{name: "closed kernel module", files: layers{modules, nvidiaDriver("x86_64")}, findings: no, output: texts("modprobe nvidia_peermem", "open kernel module")},
		{name: "the kernel's peer memory symbol is not enough", files: layers{modules, nvidiaDriver("x86_64"), peerAPI}, findings: no},
		{name: "files hidden by a container", findings: "note gpudirect-unknown", output: texts("/sys/module is hidden")},
		{name: "turned off", env: "NCCL_WEFT_GDR=off", output: texts("no (NCCL_WEFT_GDR=off)")},
		{name: "level 0", env: "NCCL_NET_GDR_LEVEL=0", files: layers{peermem}, findings: "warning distance", output: texts("Unset NCCL_NET_GDR_LEVEL")},
		{name: "level mistyped", env: "NCCL_NET_GDR_LEVEL=phb", files: layers{peermem}, findings: "warning mistyped"},
		{
			name: "ACS redirects", files: layers{peermem, bridgeConfig(slot(0), 0x1d), bridgeConfig(slot(1), 0)},
			findings: "warning acs", output: texts("bridge 0000:12:00.0 has ACS control 0x001d", "on 1 bridge", "NCCL_NET_GDR_LEVEL=0"),
		},
		{name: "IOMMU translates", files: layers{peermem, iommu("DMA-FQ")}, findings: "warning iommu", output: texts("iommu=pt")},
		{
			name: "no ACS and no translation", files: layers{peermem, iommu("identity"), bridgeConfig(slot(0), 1), bridgeConfig(slot(1), 0)},
			output: texts("ACS redirects nothing", "pass-through"),
		},
		{name: "ACS in a VM", files: layers{peermem, topotest.Guest("ff"), bridgeConfig(slot(0), 0x1d)}, findings: "note ats", output: texts("leave ACS on")},
	})
}

func TestAMDGPUDirect(t *testing.T) {
	hyperV := systree.Files{"/sys/devices/virtual/dmi/id/bios_version": "Hyper-V UEFI Release v4.1", "/proc/sys/kernel/numa_balancing": "1"}
	fitKernel := systree.Files{
		"/proc/kallsyms": "0 T pfn_ib_register_peer_memory_client\n", "/proc/sys/kernel/osrelease": "6.5.0", "/lib": systree.Link("usr/lib"),
		"/usr/lib/modules/6.5.0/config": "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y\n",
	}
	runCases(t, layers{topotest.Host("ff"), pciSwitch, topotest.AMDGPU.On(0).At(slot(0)), addressedNIC("mlx5_0", slot(1))}, []hostCase{
		{name: "amdkfd peer memory", files: layers{{"/sys/memory_peers/amdkfd/version": "1"}}, output: texts("RCCL will use weft", "yes, by peer memory")},
		{name: "the kernel's peer memory symbol", files: layers{peerAPI}, output: texts("yes, by peer memory")},
		{name: "Hyper-V guest", files: layers{peerAPI, hyperV}, output: texts("PIX yes")},
		{name: "Hyper-V guest without relaxed ordering", env: "NCCL_IB_PCI_RELAXED_ORDERING=0", files: layers{peerAPI, hyperV}, findings: "warning gpudirect", output: texts("numa_balancing=0")},
		{name: "dma-buf alone", files: layers{fitKernel}, findings: "warning dmabuf", output: texts("Set NCCL_DMABUF_ENABLE=1")},
		{name: "dma-buf alone and enabled", env: "NCCL_DMABUF_ENABLE=1", files: layers{fitKernel}, output: texts("yes, by dma-buf")},
	})
}

func TestDistancesAndTheTopologyFile(t *testing.T) {
	guest := topotest.Guest("ff")
	named := func(f *probe.Facts) { f.TopologyFile = "/etc/topo.xml" }
	file := func(prologue, nic string) layers {
		return layers{guest, {"/etc/topo.xml": prologue + `<system version="1">
<cpu numaid="0" affinity="ff" arch="x86_64" vendor="GenuineIntel" familyid="6" modelid="143">
<pci busid="ffff:ff:01.0" class="0x060400" link_speed="16 GT/s" link_width="16"><pci busid="0000:00:05.0"/><pci busid="` + nic + `"/></pci>
</cpu></system>`}}
	}
	const env, here = "NCCL_TOPO_FILE=/etc/topo.xml", "0000:00:09.0"
	runCases(t, layers{topotest.Host("ff"), peermem, topotest.GPU.At(onBus + "05.0"), addressedNIC("mlx5_0", onBus+"09.0")}, []hostCase{
		{name: "NIC reached through the CPU", findings: "warning distance", output: texts("mlx5_0 PHB no", "NCCL_NET_GDR_LEVEL=PHB")},
		{name: "that distance allowed", env: "NCCL_NET_GDR_LEVEL=PHB", output: texts("mlx5_0 PHB yes")},
		{name: "flat guest", files: layers{guest}, findings: "warning topology-flat", output: texts("weft topo generate")},
		{name: "flat guest with a file", env: env, facts: named, files: file("", here), findings: "note ats", output: texts("mlx5_0 PIX yes")},
		{
			name: "emulated link", files: layers{topotest.Function{Class: "0x030200", Vendor: "0x10de", Speed: "2.5 GT/s PCIe", Width: "1", NUMA: -1}.At(onBus + "05.0")},
			findings: "warning topology-slow-link, warning distance", output: texts("real link_speed"),
		},
		{name: "file that NCCL refuses", env: env, facts: named, files: file("<?xml version=\"1.0\"?>\n", here), findings: "problem topology-declaration, warning topology-flat", output: texts("will refuse")},
		{name: "missing file", env: env, facts: named, files: layers{guest}, findings: "problem topology-missing, warning topology-flat"},
		{name: "file of another machine", env: env, facts: named, files: file("", "0000:00:0a.0"), findings: "problem topology-unmatched, warning topology-unlisted, warning topology-flat", output: texts("0000:00:0a.0")},
		{name: "another kind of file", env: env, facts: named, files: layers{{"/etc/topo.xml": "private"}}, findings: "problem topology-unreadable, warning distance"},
	})
}

func TestStandbysForGPUMemory(t *testing.T) {
	otherSwitch, otherSlot := topotest.Switch(topotest.Bridge.On(1), 0x90, 4)
	host := layers{
		topotest.Host("0f", "f0"), peermem, pciSwitch, topotest.GPU.On(0).At(slot(0)), addressedNIC("mlx5_0", slot(1)),
		otherSwitch, topotest.GPU.On(1).At(otherSlot(0)), addressedNIC("mlx5_1", otherSlot(1)),
		topotest.GPU.On(1).At(otherSlot(2)), addressedNIC("mlx5_2", otherSlot(3)),
	}
	runCases(t, host, []hostCase{
		{name: "LL128 can run", findings: "note standby", output: texts(
			"mlx5_0 has no standby for receiving GPU memory", "mlx5_1 receives GPU memory by the standbys mlx5_2 mlx5_2", "set NCCL_PROTO=^LL128 on every rank")},
		{name: "it cannot", env: "NCCL_PROTO=^LL128", output: texts("mlx5_0 receives GPU memory by the standbys mlx5_1 mlx5_2")},
		{name: "failover is off", env: "NCCL_WEFT_FAILOVER=0"},
	})
}
