package gdr

import "fmt"

// Runtime is a GPU runtime that the process has loaded already.
type Runtime interface {
	Vendor() Vendor
	// WithSample allocates a little GPU memory for the time of the call to use.
	WithSample(use func(Sample)) error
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

// resolveUnknown tries each method that is still unknown. If no memory can be had,
// nothing was tried, and the answers stay.
func resolveUnknown(r Result, nic NIC, runtime Runtime) Result {
	open := map[Method]*Support{}
	for method, support := range map[Method]*Support{PeerMemory: &r.PeerMemory, DMABuf: &r.DMABuf} {
		if support.Answer == Unknown {
			open[method] = support
		}
	}
	if len(open) == 0 {
		return r
	}
	err := runtime.WithSample(func(sample Sample) {
		for method, support := range open {
			*support = testRegistration(nic, method, sample, *support, runtime.Vendor())
		}
	})
	if err != nil {
		for _, support := range open {
			*support = support.and(newSupport(Unknown, fmt.Sprintf("no test registration was possible: %v", err)))
		}
	}
	return r
}

func testRegistration(nic NIC, method Method, sample Sample, before Support, vendor Vendor) Support {
	if method == DMABuf && sample.ExportErr != nil {
		return before.overridden(No, fmt.Sprintf("the GPU's driver exports no dma-buf: %v", sample.ExportErr), cures[vendor][method])
	}
	if err := nic.Register(method, sample); err != nil {
		return before.overridden(No, fmt.Sprintf("a test registration of GPU memory failed: %v", err), cures[vendor][method])
	}
	return before.overridden(Yes, "a test registration of GPU memory worked")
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
