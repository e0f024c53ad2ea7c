package gdr

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/host/sysroot/systree"
)

const pciSwitch = "/sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0/"

func gpuOf(vendor, class, busID string) systree.Files {
	dir := pciSwitch + "0000:02:00.0/" + busID
	return systree.Files{dir + "/vendor": vendor + "\n", dir + "/class": class + "\n", pciDevices + "/" + busID: systree.Link(dir)}
}

func symbols(lines string) systree.Files {
	return systree.Files{kallsyms: "0000000000000000 T _stext\n" + lines}
}

func kernelConfig(path, content string) systree.Files {
	return systree.Files{"/proc/sys/kernel/osrelease": "6.5.0-1025-azure\n", path: content}
}

var (
	nvidiaGPU    = gpuOf("0x10de", "0x030200", "0000:03:00.0")
	amdGPU       = gpuOf("0x1002", "0x120000", "0000:03:01.0")
	modules      = systree.Files{"/sys/module/ib_core/refcnt": "3\n"}
	peermem      = systree.Files{"/sys/module/nvidia_peermem/version": "550.90.07\n"}
	openModule   = systree.Files{nvidiaVersion: "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  550.90.07  Release Build\n"}
	closedModule = systree.Files{nvidiaVersion: "NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.90.07\n"}
	peerAPI      = symbols("0000000000000000 t ib_register_peer_memory_client\t[ib_core]\n")
	hyperV       = systree.Files{"/sys/devices/virtual/dmi/id/bios_version": "Hyper-V UEFI Release v4.1\n", numaBalancing: "1\n"}
)

const fitKernel = "CONFIG_PCI_P2PDMA=y\nCONFIG_DMABUF_MOVE_NOTIFY=y\n"

func inspect(t *testing.T, environ []string, layers ...systree.Files) Host {
	t.Helper()
	env := config.NewEnvironment(environ)
	s, _, err := config.Load(env.Lookup)
	require.NoError(t, err)
	return Inspect(systree.Build(t, layers...), s)
}

// nicWith sits beside the GPUs, and gives that errno for descriptor -1.
func nicWith(errno unix.Errno) NIC {
	return NIC{Name: "mlx5_0", PCIPath: pciSwitch + "0000:02:01.0/0000:04:00.0", ProbeDMABuf: func() error { return errno }}
}

func check(t *testing.T, layers ...systree.Files) Result {
	t.Helper()
	return inspect(t, nil, layers...).CheckNIC(nicWith(unix.EBADF), nil)
}

func answers(t *testing.T, r Result, peerMemory, dmaBuf Answer, words ...string) {
	t.Helper()
	assert.Equal(t, []Answer{peerMemory, dmaBuf}, []Answer{r.PeerMemory.Answer, r.DMABuf.Answer}, r.String())
	assert.NotContains(t, r.String(), "\n")
	for _, word := range words {
		assert.Contains(t, r.String(), word)
	}
}

// fakeRuntime is a Runtime with host memory.
type fakeRuntime struct {
	vendor         Vendor
	err, exportErr error
	allocations    int
}

func (l *fakeRuntime) Vendor() Vendor { return l.vendor }

func (l *fakeRuntime) WithSample(use func(Sample)) error {
	if l.allocations++; l.err == nil {
		use(Sample{Bytes: make([]byte, 1), ExportErr: l.exportErr})
	}
	return l.err
}

// registering is a NIC that refuses some methods.
func registering(refusals map[Method]error) NIC {
	nic := nicWith(unix.EBADF)
	nic.Register = func(method Method, _ Sample) error { return refusals[method] }
	return nic
}
