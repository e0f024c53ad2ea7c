package ib

import (
	"fmt"
	"strings"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/host/sysroot"
	"weft/internal/wire"
)

// asNIC lets the GPUDirect check try the rail.
func (r *rail) asNIC(pciPath string) gdr.NIC {
	return gdr.NIC{
		Name: r.info.Name, PCIPath: pciPath,
		ProbeDMABuf: func() error { return discard(r.device.RegisterDMABuf(nil, -1, 0, 0)) },
		Register: func(method gdr.Method, sample gdr.Sample) error {
			memory := transport.Memory{Bytes: sample.Bytes, GPU: true, Writable: true}
			if method == gdr.PeerMemory {
				return discard(r.pinByAddress(memory))
			}
			memory.DMABuf = &transport.DMABuf{FD: sample.FD, Offset: sample.Offset}
			return discard(r.pinByDescriptor(memory))
		},
	}
}

func discard(trial verbs.Region, err error) error {
	if err != nil {
		return err
	}
	return trial.Close()
}

func (r *rail) offerGPU(result gdr.Result) {
	r.info.GPU, r.info.DMABuf = result.Offers(gdr.PeerMemory), result.Offers(gdr.DMABuf)
	if r.info.GPU || r.info.DMABuf {
		// No payload travels in messages then, so the same memory makes more slots.
		r.info.MaxMessage = wire.MaxAckMsg
	}
}

// warnOfDataDirect names the rails on which NCCL's own transport has a faster way to the GPU.
func warnOfDataDirect(rails []transport.Rail) (warnings []string) {
	var names []string
	for _, each := range rails {
		if r := each.(*rail); r.settings.DataDirect && (r.info.GPU || r.info.DMABuf) && r.device.HasDataDirect() {
			names = append(names, r.info.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf("weft does not use the Data Direct link of %s. GPU traffic goes by way of the CPU, which may be much slower. "+
		"NCCL_NET=IB selects NCCL's own transport, which uses that link; %s=0 ends this warning", strings.Join(names, ", "), config.EnvIBDataDirect)}
}

func (r *rail) peerToPeerAdvice() string {
	const confirm = "Suspect PCI ACS or the IOMMU, and confirm with NCCL_NET_GDR_LEVEL=0. "
	if strings.Contains(sysroot.Live.Text("/proc/cpuinfo"), " hypervisor") || sysroot.Live.Exists("/sys/hypervisor/type") {
		return confirm + "This is a virtual machine, which needs ACS: have ATS enabled on the NIC"
	}
	return confirm + "The cure is to turn ACS off on the PCI switches between GPU and NIC, or to boot with iommu=pt"
}
