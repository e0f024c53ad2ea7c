package doctor

import (
	"encoding/binary"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"weft/internal/host/sysroot"
	"weft/internal/tool/finding"
)

// This file covers ACS and the IOMMU, which keep PCI devices apart and so stand in GPUDirect's way.

const (
	configSize     = 4096
	firstExtended  = 0x100
	capabilityACS  = 0x000d
	acsControl     = 6                  // the register's offset in the capability
	acsRedirection = 1<<2 | 1<<3 | 1<<5 // of requests, of completions, and egress control

	confirmIsolation = "NCCL_NET_GDR_LEVEL=0 confirms it as the cause of a failure"
)

// route is a GPU and a NIC, by their resolved PCI paths, between which NCCL will use GPUDirect.
type route struct{ gpu, nic string }

func (c *checker) checkIsolation(routes []route) {
	if len(routes) == 0 {
		return
	}
	if c.machine.Guest {
		c.describe(topicPCI, "a virtual machine: ACS and the IOMMU are the hypervisor's")
		c.Findings.Add(finding.Finding{
			Severity: finding.Note, ID: "ats", Title: "in a virtual machine GPUDirect passes through the hypervisor's IOMMU",
			Evidence: []string{"the CPU reports a hypervisor, and passing devices through needs ACS"},
			Cure:     "If GPU transfers are slow or fail with a protection error, have ATS enabled on the NIC and leave ACS on. " + confirmIsolation,
		})
		return
	}
	var bridges, devices []string
	for _, r := range routes {
		bridges, devices = slices.Concat(bridges, r.bridges()), append(devices, r.gpu, r.nic)
	}
	c.describe(topicPCI, "%s; %s", c.checkACS(distinct(bridges)), c.checkIOMMU(distinct(devices)))
}

func distinct(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// bridges lists those at which the two ends' traffic enters the switch that they share.
// Traffic that has to reach the CPU anyway loses nothing by being sent there.
func (r route) bridges() (below []string) {
	shared := path.Dir(r.gpu)
	for len(shared) > 1 && !strings.HasPrefix(r.nic, shared+"/") {
		shared = path.Dir(shared)
	}
	if !sysroot.IsBusID(path.Base(shared)) {
		return nil
	}
	for _, end := range []string{r.gpu, r.nic} {
		for dir := path.Dir(end); len(dir) > len(shared); dir = path.Dir(dir) {
			below = append(below, dir)
		}
	}
	return below
}

func (c *checker) checkACS(bridges []string) (state string) {
	state = "ACS redirects nothing between GPUs and NICs"
	var evidence []string
	for _, bridge := range bridges {
		control, readable := readACSControl(c.root, bridge)
		if !readable {
			state = "ACS unknown (only root can read it)"
		} else if control&acsRedirection != 0 {
			evidence = append(evidence, fmt.Sprintf("bridge %s has ACS control 0x%04x", path.Base(bridge), control))
		}
	}
	if len(evidence) == 0 {
		return state
	}
	c.Findings.Add(finding.Finding{
		Severity: finding.Warning, ID: "acs", Title: "ACS sends GPUDirect traffic through the CPU, which slows it or breaks it",
		Evidence: evidence,
		Cure:     "Turn ACS off in the BIOS, or after each boot run setpci -s BRIDGE ECAP_ACS+6.w=0 on each of these. " + confirmIsolation,
	})
	return "ACS redirects on " + finding.Counted(len(evidence), "bridge")
}

// readACSControl walks the extended capabilities. It returns 0 for a bridge without ACS.
func readACSControl(root sysroot.Root, bridge string) (control uint16, readable bool) {
	file, err := root.Open(bridge + "/config")
	if err != nil {
		return 0, false
	}
	defer file.Close()
	config, _ := io.ReadAll(io.LimitReader(file, configSize))
	if len(config) < firstExtended { // other users get 64 bytes
		return 0, false
	}
	at := firstExtended
	for range configSize / 4 { // a broken list may loop
		if at < firstExtended || at+acsControl+2 > len(config) {
			break
		}
		header := binary.LittleEndian.Uint32(config[at:])
		if header&0xffff == capabilityACS {
			return binary.LittleEndian.Uint16(config[at+acsControl:]), true
		}
		at = int(header >> 20 &^ 3)
	}
	return 0, true
}

func (c *checker) checkIOMMU(devices []string) (state string) {
	state = "IOMMU off"
	var evidence []string
	for _, device := range devices {
		switch mode := c.root.Text(device + "/iommu_group/type"); {
		case strings.HasPrefix(mode, "DMA"):
			evidence = append(evidence, fmt.Sprintf("the IOMMU group of %s has the type %s", path.Base(device), mode))
		case mode == "identity":
			state = "IOMMU in pass-through mode"
		case c.root.Exists(device + "/iommu_group"):
			state = "IOMMU on, mode unknown"
		}
	}
	if len(evidence) == 0 {
		return state
	}
	c.Findings.Add(finding.Finding{
		Severity: finding.Warning, ID: "iommu", Title: "the IOMMU translates addresses, which can fail GPU transfers with a protection error",
		Evidence: evidence, Cure: "Boot with iommu=pt. " + confirmIsolation,
	})
	return "IOMMU translates"
}
