package shared

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"

	"weft/endpoint"
	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/gdr/gpu"
	"weft/internal/sysroot"
	"weft/internal/wire"
	"weft/ofi/libfabric"
)

// gpus decides which rails take GPU memory.
type gpus struct {
	config  Config
	host    gdr.Host
	runtime gdr.Runtime // nil if the process has none
	// wanted says to ask the provider for FI_HMEM.
	wanted bool
	kind   libfabric.MemoryKind
}

func newGPUs(c Config) *gpus {
	g := &gpus{config: c, kind: libfabric.CUDAMemory}
	if !c.Provider.GPU {
		return g
	}
	g.runtime = gpu.Loaded()
	g.wanted = c.Settings.GDR.Or(g.runtime != nil)
	if g.runtime != nil && g.runtime.Vendor() == gdr.AMD {
		g.kind = libfabric.ROCmMemory
	}
	return g
}

// judge gives the rail its verdict.
func (g *gpus) judge(r *rail) gdr.Verdict {
	c := g.config
	if g.host.GPUs == nil {
		g.host = gdr.Inspect(sysroot.Live, c.Settings)
	}
	switch {
	case c.Settings.GDR == config.SwitchOff:
		return g.host.Judge(gdr.NIC{Name: r.about.Name}, nil)
	case !g.wanted:
		return refusal(r, false, "the process has loaded no GPU runtime", "")
	case r.gpuKind == libfabric.HostMemory:
		return refusal(r, true, fmt.Sprintf("%s of libfabric %v offers no FI_HMEM", c.Provider.Name, c.Library.Version),
			"use a libfabric built with CUDA or ROCm")
	case r.gpuKind == libfabric.CUDAMemory && !r.first.ep.Accepted[libfabric.NoCUDACalls] && c.Settings.GDR != config.SwitchOn:
		return refusal(r, true, c.Provider.Name+" will not do without CUDA calls, which can deadlock with NCCL's kernels",
			"use libfabric 1.18 or later with peer-to-peer access or gdrcopy, or on InfiniBand and RoCE "+config.EnvBackend+"=ib")
	}
	nic := gdr.NIC{Name: r.about.Name, PCIPath: r.about.PCIPath, Register: r.tryGPUMemory}
	if !c.Provider.DMABuf || c.Library.Version < libfabric.NewVersion(1, 20) {
		nic.ProbeDMABuf = func() error {
			return fmt.Errorf("%s of libfabric %v: %w", c.Provider.Name, c.Library.Version, unix.EOPNOTSUPP)
		}
	}
	verdict := g.host.Judge(nic, g.runtime)
	if c.Provider.OwnPeerMemory && !verdict.Offers(gdr.PeerMemory) && g.registersByAddress(r) {
		verdict.PeerMemory = gdr.Finding{Answer: gdr.Yes, Evidence: []string{"a trial registration of GPU memory worked"}}
		verdict.Warn = false
	}
	r.about.GPU, r.about.DMABuf = verdict.Offers(gdr.PeerMemory), verdict.Offers(gdr.DMABuf)
	if r.about.GPU || r.about.DMABuf {
		r.about.MaxMessage = wire.MaxReport // no payload travels in messages then
	}
	return verdict
}

func refusal(r *rail, warn bool, evidence, cure string) gdr.Verdict {
	no := gdr.Finding{Answer: gdr.No, Evidence: []string{evidence}, Cures: []string{cure}}
	return gdr.Verdict{NIC: r.about.Name, PeerMemory: no, DMABuf: no, Warn: warn}
}

func (g *gpus) registersByAddress(r *rail) (works bool) {
	if g.runtime == nil {
		return false
	}
	err := g.runtime.Lend(func(sample gdr.Sample) { works = r.tryGPUMemory(gdr.PeerMemory, sample) == nil })
	return works && err == nil
}

func (r *rail) tryGPUMemory(method gdr.Method, sample gdr.Sample) error {
	memory := endpoint.Memory{Bytes: sample.Bytes, GPU: true, Writable: true}
	if method == gdr.DMABuf {
		memory.DMABuf = &endpoint.DMABuf{FD: sample.FD, Offset: sample.Offset}
	}
	trial, err := r.register(memory, r.accessFor(memory))
	if err != nil {
		return err
	}
	return trial.Close()
}

// flushingLane is the lane of a rail that takes GPU memory.
type flushingLane struct{ *lane }

// loop is a path to the lane's own endpoint, whichever that is at the time.
type loop struct{ path *path }

func (l flushingLane) NewLoop(id endpoint.PathID) (endpoint.Loop, error) {
	p := &path{lane: l.lane, id: id}
	l.loops[p] = struct{}{}
	return loop{p}, nil
}

func (o loop) Read(id endpoint.OpID, memory []byte, in endpoint.Region) error {
	p, l := o.path, o.path.lane
	if err := errors.Join(p.failure, l.broken); err != nil {
		return err
	}
	var err error
	if p.peer, err = l.ep.Insert(l.ep.Name); err != nil {
		return err
	}
	op, err := l.newMessage(readBack, p)
	if err != nil {
		return err
	}
	op.id, op.memory, op.target = id, op.slot.space[:1], in.(*region).targetOf(memory)
	return l.postOrQueue(op)
}

func (o loop) Close() error {
	defer delete(o.path.lane.loops, o.path)
	return o.path.reclaim()
}
