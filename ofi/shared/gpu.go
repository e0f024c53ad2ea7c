package shared

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/gdr/gpu"
	"weft/internal/host/sysroot"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

// gpus decides which rails take GPU memory.
type gpus struct {
	config  Config
	host    func() gdr.Host // read on first need
	runtime gdr.Runtime     // nil if the process has none
	// wanted says to ask the provider for FI_HMEM.
	wanted bool
	kind   libfabric.MemoryKind
}

func newGPUs(c Config) *gpus {
	g := &gpus{config: c, kind: libfabric.CUDAMemory}
	if !c.Provider.GPU {
		return g
	}
	g.host = sync.OnceValue(func() gdr.Host { return gdr.Inspect(sysroot.Live, c.Settings) })
	g.runtime = gpu.Loaded()
	g.wanted = c.Settings.GDR.Or(g.runtime != nil)
	if g.runtime != nil && g.runtime.Vendor() == gdr.AMD {
		g.kind = libfabric.ROCmMemory
	}
	return g
}

// assess decides whether the rail takes GPU memory.
func (g *gpus) assess(r *rail) gdr.Result {
	c := g.config
	switch {
	case c.Settings.GDR == config.SwitchOff:
		return g.host().CheckNIC(gdr.NIC{Name: r.desc.Name}, nil)
	case !g.wanted:
		return refusal(r, false, "the process has loaded no GPU runtime", "")
	case r.gpuKind == libfabric.HostMemory:
		return refusal(r, true, fmt.Sprintf("%s of libfabric %v offers no FI_HMEM", c.Provider.Name, c.Library.Version),
			"use a libfabric built with CUDA or ROCm")
	case r.gpuKind == libfabric.CUDAMemory && (c.Provider.CallsCUDA || !r.accepted[libfabric.NoCUDACalls]) && c.Settings.GDR != config.SwitchOn:
		return refusal(r, true, c.Provider.Name+" will not do without CUDA calls, which can deadlock with NCCL's kernels", c.Provider.CUDACure)
	}
	nic := gdr.NIC{Name: r.desc.Name, PCIPath: r.desc.PCIPath, Register: r.tryGPUMemory}
	if !c.Provider.DMABuf || c.Library.Version < libfabric.NewVersion(1, 20) {
		nic.ProbeDMABuf = func() error {
			return fmt.Errorf("%s of libfabric %v: %w", c.Provider.Name, c.Library.Version, unix.EOPNOTSUPP)
		}
	}
	result := g.host().CheckNIC(nic, g.runtime)
	if c.Provider.OwnPeerMemory && !result.Offers(gdr.PeerMemory) && g.registersByAddress(r) {
		result.PeerMemory = gdr.Support{Answer: gdr.Yes, Evidence: []string{"a test registration of GPU memory worked"}}
		result.Warn = false
	}
	r.desc.GPU, r.desc.DMABuf = result.Offers(gdr.PeerMemory), result.Offers(gdr.DMABuf)
	if r.desc.GPU || r.desc.DMABuf {
		r.desc.MaxMessage = wire.MaxAckMsg // no payload travels in messages then
	}
	return result
}

func refusal(r *rail, warn bool, evidence, cure string) gdr.Result {
	no := gdr.Support{Answer: gdr.No, Evidence: []string{evidence}, Cures: []string{cure}}
	return gdr.Result{NIC: r.desc.Name, PeerMemory: no, DMABuf: no, Warn: warn}
}

func (g *gpus) registersByAddress(r *rail) (works bool) {
	if g.runtime == nil {
		return false
	}
	err := g.runtime.WithSample(func(sample gdr.Sample) { works = r.tryGPUMemory(gdr.PeerMemory, sample) == nil })
	return works && err == nil
}

func (r *rail) tryGPUMemory(method gdr.Method, sample gdr.Sample) error {
	memory := transport.Memory{Bytes: sample.Bytes, GPU: true, Writable: true}
	if method == gdr.DMABuf {
		memory.DMABuf = &transport.DMABuf{FD: sample.FD, Offset: sample.Offset}
	}
	trial, err := r.register(memory, r.accessFor(memory))
	if err != nil {
		return err
	}
	return trial.Close()
}
