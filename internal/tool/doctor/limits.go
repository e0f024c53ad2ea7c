package doctor

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/rdma"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

const (
	// modestJob is what a rank pins for 32 connections with NCCL's buffers of 8 MiB.
	modestJob = 256 << 20
	// fewDescriptors is soon reached by a rank with some hundred peers.
	fewDescriptors = 4096
	// littleSharedMemory is what Docker and Kubernetes give a container unasked.
	littleSharedMemory = 64 << 20
	// noSharedMemory is less than the queue of NCCL's proxy takes, whatever the transport.
	noSharedMemory = 1 << 20
)

// Only the hard limit counts: NCCL raises the soft one to it.
var descriptorLimit = regexp.MustCompile(`Max open files\s+\S+\s+(\d+)`)

func (c *checker) checkLimits() {
	c.checkPortRange()
	c.checkSharedMemory()
	limits := c.root.Text("/proc/self/limits")
	if limits == "" {
		c.describe(topicLimits, "unknown: /proc/self/limits is hidden")
		return
	}
	memory := rdma.ReadLockedMemory(c.root)
	memory.Pinned = 0 // by this command, not by a job
	pins := len(c.ports) > 0 || c.wantsVerbs()
	if err := memory.Check(modestJob); err != nil && pins {
		c.cite(finding.Finding{Severity: finding.Problem, ID: "memlock", Title: "too little memory may be locked for RDMA"}, advice.From(advice.Other, err))
	}
	locked := fmt.Sprintf("%d KiB", memory.Limit>>10)
	switch {
	case memory.Exempt || memory.Limit == rdma.Unlimited:
		locked = "unlimited"
	case !pins:
		locked += " (only RDMA needs it)"
	}
	descriptors := "unlimited"
	if parts := descriptorLimit.FindStringSubmatch(limits); parts != nil {
		descriptors = parts[1]
	}
	c.describe(topicLimits, "locked memory %s, open files %s", locked, descriptors)
	if count, err := strconv.Atoi(descriptors); err == nil && count < fewDescriptors {
		c.Findings.Add(finding.Finding{
			Severity: finding.Warning, ID: "descriptors", Title: "a large job may run out of file descriptors",
			Evidence: []string{fmt.Sprintf("the hard limit is %d open files, and each peer takes some", count)},
			Cure:     "Raise it with ulimit -n 65536, Docker's --ulimit nofile=65536 or systemd's LimitNOFILE=65536",
		})
	}
}

func (c *checker) checkSharedMemory() {
	free, gpus := c.facts.FreeSharedMemory, len(c.machine.GPUs())
	if free == nil || gpus == 0 {
		return
	}
	f := finding.Finding{
		Severity: finding.Warning, ID: "shared-memory", Title: c.library() + " may run out of shared memory",
		Evidence: []string{fmt.Sprintf("/dev/shm has %d MiB free, for %s", *free>>20, finding.Counted(gpus, "GPU"))},
		Cure:     "Remove what dead jobs left there, or give it more: Docker's --shm-size=1g, or in Kubernetes an emptyDir with medium: Memory at /dev/shm",
	}
	if *free < noSharedMemory {
		f.Severity = finding.Problem
	}
	if *free < noSharedMemory || *free <= littleSharedMemory && gpus > 1 && config.NumberAsNCCL(c.facts.Env.Lookup, "NCCL_SHM_DISABLE", 0) == 0 {
		c.Findings.Add(f)
	}
}

func (c *checker) checkPortRange() {
	ports := c.settings.Ports
	if ports == (config.PortRange{}) {
		return
	}
	// Each interface has the whole range, as a port is opened on one address.
	ranks, each := max(len(c.machine.GPUs()), 1), 1
	if len(c.ports) == 0 && !slices.ContainsFunc(c.facts.Weft.Devices, func(d probe.Device) bool { return !c.isInterface(d.Name) }) {
		each++ // for data over TCP
	}
	if size := int(ports.High-ports.Low) + 1; size < ranks*each {
		high := min(int(ports.Low)+ranks*each-1, math.MaxUint16)
		wider := config.PortRange{Low: uint16(high + 1 - ranks*each), High: uint16(high)}
		c.Findings.Add(finding.Finding{
			Severity: finding.Warning, ID: "port-range", Title: "the range of TCP ports is too small",
			Evidence: []string{fmt.Sprintf("%s has %s, for %s with %d each", c.shown(config.EnvPortRange),
				finding.Counted(size, "port"), finding.Counted(ranks, "rank"), each)},
			Cure: c.spell(advice.Set(config.EnvPortRange, wider.String()).Between("", " or wider, and open that in both directions in the firewall")),
		})
	}
}
