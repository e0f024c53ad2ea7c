package gdr

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/host/sysroot"
)

// NIC is what a back end knows of one NIC. Either callback may be nil.
type NIC struct {
	Name    string
	PCIPath string // resolved; empty if none
	// ProbeDMABuf registers descriptor -1 as a dma-buf and returns the error,
	// which wraps the errno. A library without the call gives EOPNOTSUPP.
	ProbeDMABuf func() error
	// Register registers the sample by that method and no other, and deregisters it.
	Register func(method Method, sample Sample) error
}

// CheckNIC gives the result for one NIC. runtime is nil if none is loaded.
func (h Host) CheckNIC(nic NIC, runtime Runtime) Result {
	if h.mode == config.SwitchOff {
		off := newSupport(No, config.EnvGDR+"=off", "unset "+config.EnvGDR)
		return Result{NIC: nic.Name, PeerMemory: off, DMABuf: off}
	}
	vendors := h.VendorsFor(runtime)
	host, nicDMABuf := h.supportFor(vendors), probeDMABuf(nic)
	r := Result{NIC: nic.Name, PeerMemory: host.peerMemory, DMABuf: host.dmaBuf.and(nicDMABuf)}
	if h.mode == config.SwitchOn {
		r.PeerMemory = r.PeerMemory.overridden(Yes, config.EnvGDR+"=on")
		if nicDMABuf.Answer != No { // no setting gives a driver a call that it lacks
			r.DMABuf = r.DMABuf.overridden(Yes, config.EnvGDR+"=on")
		}
	} else if runtime != nil && nic.Register != nil {
		r = resolveUnknown(r, nic, runtime)
	}
	r.Warn = r.Answer() != Yes && len(vendors) > 0
	if r.Answer() == Yes {
		r.Notes = h.notes(r, nic, vendors)
	}
	return r
}

func probeDMABuf(nic NIC) Support {
	if nic.ProbeDMABuf == nil {
		return newSupport(Unknown, "the NIC was not asked")
	}
	switch err := nic.ProbeDMABuf(); {
	case errors.Is(err, unix.EBADF):
		return newSupport(Yes, "the NIC's driver takes dma-bufs")
	case errors.Is(err, unix.EOPNOTSUPP), errors.Is(err, unix.EPROTONOSUPPORT), errors.Is(err, unix.ENOSYS):
		return newSupport(No, fmt.Sprintf("the kernel, the NIC's driver or rdma-core is too old for dma-buf or lacks it: %v", err),
			"use Linux 5.12 and rdma-core 34 or later with a NIC driver that has dma-buf")
	case err == nil:
		return newSupport(Unknown, "the NIC's driver accepted a dma-buf that does not exist")
	default:
		return newSupport(Unknown, fmt.Sprintf("the NIC's dma-buf probe broke: %v", err))
	}
}

func (h Host) notes(r Result, nic NIC, vendors []Vendor) (notes []string) {
	if slices.Contains(vendors, AMD) && r.Offers(DMABuf) {
		notes = append(notes, "RCCL 2.21 uses dma-buf only with NCCL_DMABUF_ENABLE=1")
	}
	gpus := slices.DeleteFunc(slices.Clone(h.GPUs), func(g GPU) bool { return !slices.Contains(vendors, g.Vendor) })
	if len(gpus) > 0 && !slices.ContainsFunc(gpus, func(g GPU) bool { return shareBridge(g.PCIPath, nic.PCIPath) }) {
		notes = append(notes, "This NIC meets the GPUs only at the CPU, where NCCL does not use GPUDirect by default: "+
			"in a virtual machine describe the true PCI tree in NCCL_TOPO_FILE, elsewhere try NCCL_NET_GDR_LEVEL=PHB")
	}
	return notes
}

// shareBridge reports whether two devices have a PCI bridge above them both.
func shareBridge(a, b string) bool {
	for dir := filepath.Dir(a); sysroot.IsBusID(filepath.Base(dir)); dir = filepath.Dir(dir) {
		if strings.HasPrefix(b, dir+"/") {
			return true
		}
	}
	return false
}
