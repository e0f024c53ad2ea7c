package softnic

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

// HostSpec describes a host with two sockets.
type HostSpec struct {
	Name     string // by default alpha, beta and so on
	Switches []SwitchSpec
	// AMD makes the GPUs AMD's, which a read through a relaxed region does not flush.
	AMD bool
	// NoPeerMemory leaves out the module through which GPU memory is registered by its address.
	NoPeerMemory bool
	// DMABuf gives NVIDIA's driver the open kernel module, which exports dma-bufs.
	DMABuf bool
	// Virtual shows a hypervisor.
	Virtual bool
	// RealGPU, unless empty, is the PCI address of this machine's GPU, which takes the place of the host's first.
	// One process must then hold all ranks. Its NICs copy the GPU's memory through CUDA, and neither tear nor hold writes.
	RealGPU string
}

// SwitchSpec is a PCI switch. Between two switches, traffic crosses the CPU.
type SwitchSpec struct {
	Socket int
	GPUs   int
	NICs   []NICSpec
}

// NICSpec describes an RDMA device.
type NICSpec struct {
	Profile Profile
	// Ports is one port on network 0, if empty.
	Ports []PortSpec
	// SameCard makes it the next PCI function of the NIC before it.
	SameCard bool
}

// PortSpec describes a port. The fabric's nth host has the address 10.Network.n.X/16 on RoCE, where X counts its ports from 1.
type PortSpec struct {
	// Network says what the port is plugged into. No traffic passes between networks.
	Network int
	MTU     int // by default 4096
	// NeedsGRH is for InfiniBand, as on a virtual function.
	NeedsGRH bool
	Down     bool
}

// Server is a host with a PCI switch for each GPU, and a NIC beside each. Half of them are on each socket.
func Server(profile Profile, gpus int) (spec HostSpec) {
	for i := range gpus {
		spec.Switches = append(spec.Switches, SwitchSpec{Socket: 2 * i / gpus, GPUs: 1, NICs: []NICSpec{{Profile: profile}}})
	}
	return spec
}

// WithoutGPUs is Server, less the GPUs. The plugin takes only host memory there, and sends small messages at once.
func WithoutGPUs(profile Profile, nics int) HostSpec {
	spec := Server(profile, nics)
	for i := range spec.Switches {
		spec.Switches[i].GPUs = 0
	}
	return spec
}

// Host is a made-up machine. Its NICs and GPUs are in the order of its spec, which is that of the plugin's devices.
type Host struct {
	Name string
	NICs []*NIC
	GPUs []*GPU

	fabric *Fabric
	index  int
	ports  int
}

func (f *Fabric) addHost(spec HostSpec) *Host {
	names := []string{"alpha", "beta", "gamma", "delta"}
	h := &Host{Name: fmt.Sprint("host", len(f.Hosts)), fabric: f, index: len(f.Hosts)}
	if h.index < len(names) {
		h.Name = names[h.index]
	}
	h.Name = cmp.Or(spec.Name, h.Name)
	for number, s := range spec.Switches {
		for range s.GPUs {
			h.GPUs = append(h.GPUs, h.addGPU(number, spec.AMD))
		}
		for _, nic := range s.NICs {
			h.NICs = append(h.NICs, h.addNIC(number, nic, !spec.NoPeerMemory))
		}
	}
	if spec.RealGPU != "" {
		h.GPUs[0].makeReal()
	}
	if !f.joined {
		h.writeTree(spec)
	}
	return h
}

// Env returns the settings that put a program on the host, and have the plugin use verbs and loopback. More may follow.
func (h *Host) Env(more ...string) []string {
	return slices.Concat([]string{
		"LD_PRELOAD=" + Library(h.fabric.t), fabricVariable + "=" + h.fabric.file, rootVariable + "=" + h.path("/"),
		fmt.Sprint(hostVariable, "=", h.index), hostnameVariable + "=" + h.Name,
		"NCCL_WEFT_BACKEND=ib", "NCCL_SOCKET_IFNAME==lo",
	}, more)
}

// Rank describes a rank on the host.
func (h *Host) Rank(settings ...string) harness.RankSpec {
	return harness.RankSpec{Name: h.Name, Env: h.Env(settings...)}
}

// Run runs the test again in a process on the host, and there runs the body. What comes before the call runs in both.
func (h *Host) Run(t *testing.T, settings []string, body func()) {
	t.Helper()
	harness.Isolated{Env: h.Env(settings...)}.Run(t, body)
}

// Fabric returns the one that the host is part of.
func (h *Host) Fabric() *Fabric { return h.fabric }

// Counters returns the sum over the host's NICs.
func (h *Host) Counters() (sum Counters) {
	for _, n := range h.NICs {
		sum = sum.plus(n.Counters(), 1)
	}
	return sum
}

func (h *Host) path(name string) string { return filepath.Join(h.fabric.folder, h.Name, name) }

// WriteFile replaces a file under /sys or /proc/driver.
func (h *Host) WriteFile(name, text string) {
	path, draft := h.path(name), h.path(fmt.Sprint("draft", os.Getpid()))
	require.NoError(h.fabric.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(h.fabric.t, os.WriteFile(draft, []byte(text+"\n"), 0o644))
	require.NoError(h.fabric.t, os.Rename(draft, path))
}

// Remove removes a file or a folder of the host's.
func (h *Host) Remove(name string) { require.NoError(h.fabric.t, os.RemoveAll(h.path(name))) }

func (h *Host) link(name, target string) {
	require.NoError(h.fabric.t, os.MkdirAll(filepath.Dir(h.path(name)), 0o755))
	require.NoError(h.fabric.t, os.Symlink(target, h.path(name)))
}

// Preload returns a setting, to follow those of Env, that loads another library too.
func (h *Host) Preload(other string) string { return "LD_PRELOAD=" + Library(h.fabric.t) + " " + other }
