package gdr

import "fmt"

// Runtime is a GPU runtime that the process has loaded already.
type Runtime interface {
	Vendor() Vendor
	// Lend allocates a little GPU memory for the time of the call to use.
	Lend(use func(Sample)) error
}

// ScratchSource is a Runtime that keeps a little memory on each GPU, for flushes.
type ScratchSource interface {
	// Scratch returns that of the GPU which holds memory. It lasts as long as the
	// process, with its descriptor: freeing it would wait for running kernels.
	Scratch(memory []byte) (Sample, error)
}

// Sample is real GPU memory. The CPU must never touch it.
type Sample struct {
	Bytes []byte
	// FD and Offset name it as a dma-buf, unless ExportErr says why they cannot.
	FD        int
	Offset    uint64
	ExportErr error
}

// settle tries each method that is still unknown. If no memory can be had,
// nothing was tried, and the answers stay.
func settle(v Verdict, nic NIC, runtime Runtime) Verdict {
	open := map[Method]*Finding{}
	for method, finding := range map[Method]*Finding{PeerMemory: &v.PeerMemory, DMABuf: &v.DMABuf} {
		if finding.Answer == Unknown {
			open[method] = finding
		}
	}
	if len(open) == 0 {
		return v
	}
	err := runtime.Lend(func(sample Sample) {
		for method, finding := range open {
			*finding = try(nic, method, sample, *finding, runtime.Vendor())
		}
	})
	if err != nil {
		for _, finding := range open {
			*finding = finding.and(found(Unknown, fmt.Sprintf("no trial was possible: %v", err)))
		}
	}
	return v
}

func try(nic NIC, method Method, sample Sample, before Finding, vendor Vendor) Finding {
	if method == DMABuf && sample.ExportErr != nil {
		return before.overruled(No, fmt.Sprintf("the GPU's driver exports no dma-buf: %v", sample.ExportErr), cures[vendor][method])
	}
	if err := nic.Register(method, sample); err != nil {
		return before.overruled(No, fmt.Sprintf("a trial registration of GPU memory failed: %v", err), cures[vendor][method])
	}
	return before.overruled(Yes, "a trial registration of GPU memory worked")
}

var cures = map[Vendor]map[Method]string{
	NVIDIA: {
		PeerMemory: "run modprobe nvidia_peermem on the host",
		DMABuf:     "install NVIDIA's open kernel module",
	},
	AMD: {
		PeerMemory: "install the NIC vendor's RDMA drivers, which have peer memory, and reload amdgpu",
		DMABuf:     "boot a kernel with CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY",
	},
}
