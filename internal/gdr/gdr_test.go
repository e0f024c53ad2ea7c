package gdr

import (
	"compress/gzip"
	"errors"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot/systree"
)

func TestNvidiaPeermemGivesPeerMemory(t *testing.T) {
	r := check(t, nvidiaGPU, closedModule, peermem)
	assert.Equal(t, "GPUDirect on mlx5_0: yes. Peer memory: yes (/sys/module/nvidia_peermem/version exists). "+
		"dma-buf: no (NVIDIA's closed kernel module is loaded; the NIC's driver takes dma-bufs)", r.String())
	assert.False(t, r.Warn)
}

func TestTheOlderPeerMemoryModule(t *testing.T) {
	for _, name := range []string{"nv_mem", "nv_mem_nc"} {
		path := "/sys/kernel/mm/memory_peers/" + name + "/version"
		answers(t, check(t, nvidiaGPU, closedModule, modules, systree.Files{path: "1.3"}), Yes, No, path)
	}
}

func TestTheOpenKernelModuleGivesDMABuf(t *testing.T) {
	r := check(t, nvidiaGPU, modules, openModule)
	answers(t, r, No, Yes, "mlx5_0: yes")
	assert.NotContains(t, r.String(), "modprobe")
}

func TestEachNICIsCheckedAlone(t *testing.T) {
	host := inspect(t, nil, nvidiaGPU, modules, openModule)
	for _, errno := range []unix.Errno{unix.EOPNOTSUPP, unix.EPROTONOSUPPORT} {
		answers(t, host.CheckNIC(nicWith(errno), nil), No, No, "the kernel, the NIC's driver or rdma-core is too old")
		answers(t, host.CheckNIC(nicWith(unix.EBADF), nil), No, Yes)
	}
	answers(t, host.CheckNIC(nicWith(unix.ENOMEM), nil), No, Unknown, "probe broke")
	answers(t, host.CheckNIC(NIC{}, nil), No, Unknown, "not asked")
}

func TestClosedModuleAndNoPeerMemory(t *testing.T) {
	r := check(t, nvidiaGPU, modules, closedModule)
	answers(t, r, No, No)
	assert.Equal(t, "run modprobe nvidia_peermem on the host, or install NVIDIA's open kernel module", r.Cure())
	assert.True(t, r.Warn)
}

func TestPeerMemoryOutlivesAFailedDMABuf(t *testing.T) {
	r := inspect(t, nil, nvidiaGPU, peermem).CheckNIC(registering(map[Method]error{DMABuf: unix.EINVAL}), &fakeRuntime{vendor: NVIDIA})
	answers(t, r, Yes, No, "mlx5_0: yes", "test registration of GPU memory failed")

	r = check(t, nvidiaGPU, peermem, openModule)
	assert.True(t, r.Offers(DMABuf) && r.Offers(PeerMemory), "a back end needs both to fall back")
}

func TestAMDPeerMemory(t *testing.T) {
	for _, dir := range []string{"/sys/kernel/mm", "/sys/kernel", "/sys"} {
		amdkfd := systree.Files{dir + "/memory_peers/amdkfd/version": "1.0"}
		answers(t, check(t, amdGPU, symbols(""), amdkfd), Yes, Unknown, dir+"/memory_peers/amdkfd")
		answers(t, check(t, nvidiaGPU, modules, closedModule, amdkfd), No, No)
	}
}

func TestTheKernelSymbolGivesPeerMemoryOnlyOnAMD(t *testing.T) {
	for line, want := range map[string]Answer{
		"0000000000000000 t ib_register_peer_memory_client\t[ib_core]\n":                                           Yes,
		"0000000000000000 b pfn_ib_register_peer_memory_client\nffffffffc0a01230 T ib_register_peer_memory_client": Yes,
		"0000000000000000 b pfn_ib_register_peer_memory_client\t[amdgpu]\n":                                        No,
		"0000000000000000 t __pfx_ib_register_peer_memory_client\n":                                                No,
		"0000000000000000 U ib_register_peer_memory_client\n":                                                      No,
	} {
		answers(t, check(t, amdGPU, symbols(line)), want, Unknown)
	}
	answers(t, check(t, nvidiaGPU, modules, closedModule, peerAPI), No, No)
}

func TestAHyperVGuestIsRefusedOnlyWhereRCCLRefusesIt(t *testing.T) {
	azure := []systree.Files{amdGPU, hyperV, peerAPI, kernelConfig("/boot/config-6.5.0-1025-azure", "# CONFIG_PCI_P2PDMA is not set\n")}
	answers(t, check(t, azure...), Yes, No, "/proc/kallsyms has ib_register_peer_memory_client")
	answers(t, check(t, amdGPU, hyperV, systree.Files{amdPeerModules[0]: ""}), Yes, Unknown)
	answers(t, check(t, amdGPU, hyperV, symbols("")), No, Unknown)

	strict := func(layers ...systree.Files) Result {
		return inspect(t, []string{"NCCL_IB_PCI_RELAXED_ORDERING=0"}, layers...).CheckNIC(registering(nil), &fakeRuntime{vendor: AMD})
	}
	answers(t, strict(azure...), No, No, "kernel.numa_balancing=1", "NCCL_IB_PCI_RELAXED_ORDERING=0", peerSymbol)
	answers(t, strict(append(azure, systree.Files{numaBalancing: "0\n"})...), Yes, No)
	answers(t, strict(amdGPU, peerAPI, systree.Files{numaBalancing: "1\n"}), Yes, Yes)
}

func TestAContainerHidesTheFiles(t *testing.T) {
	for _, hidden := range []systree.Files{nil, {kallsyms: ""}, {kallsyms + "/unreadable": ""}} {
		r := check(t, amdGPU, hidden)
		answers(t, r, Unknown, Unknown, "/proc/kallsyms is hidden", "/boot/config-*")
		assert.False(t, r.Offers(PeerMemory) || r.Offers(DMABuf))
	}
	answers(t, check(t, nvidiaGPU), Unknown, Unknown, "/sys/module is hidden")
	answers(t, check(t), Unknown, Unknown, pciDevices+" is hidden")

	host := inspect(t, nil)
	answers(t, host.CheckNIC(registering(nil), &fakeRuntime{vendor: AMD}), Yes, Yes, "test registration of GPU memory worked")
	answers(t, host.CheckNIC(registering(map[Method]error{PeerMemory: unix.EFAULT}), &fakeRuntime{vendor: NVIDIA, exportErr: errors.New("801")}),
		No, No, "bad address", "exports no dma-buf", "modprobe nvidia_peermem")
	answers(t, host.CheckNIC(registering(nil), &fakeRuntime{vendor: NVIDIA, err: errors.New("no context")}),
		Unknown, Unknown, "no test registration was possible: no context")
}

func TestKernelConfigurationInAnyPlace(t *testing.T) {
	const path = "/lib/modules/6.5.0-1025-azure/config"
	emptyBoot := systree.Files{"/boot/config-6.5.0-1025-azure": ""}
	answers(t, check(t, amdGPU, symbols(""), emptyBoot, kernelConfig(path, fitKernel)), No, Yes, path, "NCCL_DMABUF_ENABLE=1")
	answers(t, check(t, amdGPU, symbols(""), kernelConfig(path, "CONFIG_PCI_P2PDMA=y\n# CONFIG_DMABUF_MOVE_NOTIFY is not set\n")),
		No, No, "boot a kernel with CONFIG_DMABUF_MOVE_NOTIFY")
	answers(t, check(t, amdGPU, symbols(""), kernelConfig(path, "CONFIG_PCI_P2PDMA=y\n")), No, Unknown)

	var zipped strings.Builder
	writer := gzip.NewWriter(&zipped)
	_, err := writer.Write([]byte(fitKernel))
	require.NoError(t, errors.Join(err, writer.Close()))
	answers(t, check(t, amdGPU, symbols(""), kernelConfig("/proc/config.gz", zipped.String())), No, Yes)
}

func TestGPUAndNICMeetOnlyAtTheCPU(t *testing.T) {
	host, far := inspect(t, nil, nvidiaGPU, closedModule, peermem), nicWith(unix.EBADF)
	assert.Empty(t, host.CheckNIC(far, nil).Notes)
	far.PCIPath = "/sys/devices/pci0000:00/0000:00:02.0/0000:09:00.0"
	answers(t, host.CheckNIC(far, nil), Yes, No, "only at the CPU", "NCCL_TOPO_FILE")
}

func TestTheSettingOverrides(t *testing.T) {
	runtime := &fakeRuntime{vendor: NVIDIA}
	on := inspect(t, []string{"NCCL_WEFT_GDR=on"}, nvidiaGPU, modules)
	answers(t, on.CheckNIC(registering(nil), runtime), Yes, Yes, "NCCL_WEFT_GDR=on", "neither nvidia_peermem")
	answers(t, on.CheckNIC(nicWith(unix.EOPNOTSUPP), runtime), Yes, No)

	off := inspect(t, []string{"NCCL_WEFT_GDR=off"}, nvidiaGPU, peermem).CheckNIC(registering(nil), runtime)
	answers(t, off, No, No, "NCCL_WEFT_GDR=off")
	assert.False(t, off.Warn)
	assert.Zero(t, runtime.allocations)
}

func TestNoRegistrationIsTriedWhereTheFilesSuffice(t *testing.T) {
	runtime := &fakeRuntime{vendor: NVIDIA}
	answers(t, inspect(t, nil, nvidiaGPU, modules, openModule).CheckNIC(registering(nil), runtime), No, Yes)
	assert.Zero(t, runtime.allocations)
}

func TestAHostWithoutGPUsNeedsNoWarning(t *testing.T) {
	r := check(t, gpuOf("0x10de", "0x068000", "0000:03:00.0"), modules)
	answers(t, r, No, No, "no NVIDIA or AMD GPU")
	assert.False(t, r.Warn)
}

func TestWithBothVendorsTheLoadedRuntimeDecides(t *testing.T) {
	host := inspect(t, nil, nvidiaGPU, amdGPU, modules, closedModule, peerAPI)
	answers(t, host.CheckNIC(nicWith(unix.EOPNOTSUPP), nil), Unknown, No, "NVIDIA GPUs: no, AMD GPUs: yes")
	answers(t, host.CheckNIC(nicWith(unix.EOPNOTSUPP), &fakeRuntime{vendor: NVIDIA}), No, No)
	answers(t, host.CheckNIC(nicWith(unix.EOPNOTSUPP), &fakeRuntime{vendor: AMD}), Yes, No)
}
