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

// Judge gives the verdict for one NIC. runtime is nil if none is loaded.
func (h Host) Judge(nic NIC, runtime Runtime) Verdict {
	if h.mode == config.SwitchOff {
		off := found(No, config.EnvGDR+"=off", "unset "+config.EnvGDR)
		return Verdict{NIC: nic.Name, PeerMemory: off, DMABuf: off}
	}
	vendors := h.VendorsFor(runtime)
	host, nicDMABuf := h.supportFor(vendors), probeDMABuf(nic)
	v := Verdict{NIC: nic.Name, PeerMemory: host.peerMemory, DMABuf: host.dmaBuf.and(nicDMABuf)}
	if h.mode == config.SwitchOn {
		v.PeerMemory = v.PeerMemory.overruled(Yes, config.EnvGDR+"=on")
		if nicDMABuf.Answer != No { // no setting gives a driver a call that it lacks
			v.DMABuf = v.DMABuf.overruled(Yes, config.EnvGDR+"=on")
		}
	} else if runtime != nil && nic.Register != nil {
		v = settle(v, nic, runtime)
	}
	v.Warn = v.Answer() != Yes && len(vendors) > 0
	if v.Answer() == Yes {
		v.Notes = h.notes(v, nic, vendors)
	}
	return v
}

func probeDMABuf(nic NIC) Finding {
	if nic.ProbeDMABuf == nil {
		return found(Unknown, "the NIC was not asked")
	}
	switch err := nic.ProbeDMABuf(); {
	case errors.Is(err, unix.EBADF):
		return found(Yes, "the NIC's driver takes dma-bufs")
	case errors.Is(err, unix.EOPNOTSUPP), errors.Is(err, unix.EPROTONOSUPPORT), errors.Is(err, unix.ENOSYS):
		return found(No, fmt.Sprintf("the kernel, the NIC's driver or rdma-core is too old for dma-buf or lacks it: %v", err),
			"use Linux 5.12 and rdma-core 34 or later with a NIC driver that has dma-buf")
	case err == nil:
		return found(Unknown, "the NIC's driver accepted a dma-buf that does not exist")
	default:
		return found(Unknown, fmt.Sprintf("the NIC's dma-buf probe broke: %v", err))
	}
}

func (h Host) notes(v Verdict, nic NIC, vendors []Vendor) (notes []string) {
	if slices.Contains(vendors, AMD) && v.Offers(DMABuf) {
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
