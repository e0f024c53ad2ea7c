package topo

import (
	"fmt"

	"weft/internal/config"
	"weft/internal/host/topo"
	"weft/internal/tool/finding"
)

// The limits of both parsers.
const (
	maxValueLength = 253
	maxAttrs       = 16
)

// capacity is what a library holds, and what its older releases do.
type capacity struct {
	elements, oldElements int
	children, oldChildren int
	old                   string
}

var capacities = map[Library]capacity{
	NCCL: {elements: 255, oldElements: 255, children: 128, oldChildren: 32, old: "up to 2.20"},
	RCCL: {elements: 8191, oldElements: 1023, children: 512, oldChildren: 32, old: "up to ROCm 6.2"},
}

// maxGPULinks is the most nvlink or xgmi elements that are added to a GPU of today's servers.
const maxGPULinks = 7

// filledIn has the attributes that NCCL adds to an element that lacks them.
var filledIn = map[string][]string{
	"cpu": {"host_hash", "affinity", "arch", "vendor", "familyid", "modelid"},
	"pci": {"class", "vendor", "device", "subsystem_vendor", "subsystem_device", "link_speed", "link_width"},
	"gpu": {"dev", "sm", "rank", "gdr", "keep"},
	"net": {"dev", "speed", "port", "latency", "guid", "maxconn", "gdr", "keep"},
}

// FitsValue reports whether NCCL can read an attribute of this length.
func FitsValue(value string) bool { return len(value) <= maxValueLength }

func (c *checker) checkLimits() {
	exceeded := func(e *topo.Element, problem, cure string) {
		c.Loads = false
		c.add(finding.Problem, "limit", e, problem, cure)
	}
	elements, holds := 0, capacities[c.library]
	for e := range c.File.All() {
		elements++
		attrs := len(e.Attrs)
		for _, key := range filledIn[e.Name] {
			if _, stated := e.Lookup(key); !stated {
				attrs++
			}
		}
		if attrs > maxAttrs {
			exceeded(e, fmt.Sprintf("%d attributes with those that %s adds, and it holds %d", attrs, c.library, maxAttrs), "remove those that it does not read")
		}
		for _, attr := range e.Attrs {
			if !FitsValue(topo.Escape(attr.Value)) || !FitsValue(attr.Key) {
				exceeded(e, fmt.Sprintf("%s is longer than the %d characters that %s holds", config.Quote(attr.Key), maxValueLength, c.library), "shorten or remove it")
			}
		}
		const cure = "group them under switches"
		if count := len(e.Children); count > holds.children {
			exceeded(e, fmt.Sprintf("%d elements inside one, and %s holds %d", count, c.library, holds.children), cure)
		} else if count > holds.oldChildren {
			c.add(finding.Warning, "limit", e, fmt.Sprintf("%d elements inside one; %s holds %d %s, then %d", count, c.library, holds.oldChildren, holds.old, holds.children), cure)
		}
	}
	added, gpus := c.addedElements()
	const cure = "leave out the devices that jobs do not use"
	switch elements += added; {
	case elements > holds.elements:
		exceeded(&topo.Element{}, fmt.Sprintf("%d elements with those that %s adds, and it holds %d", elements, c.library, holds.elements), cure)
	case elements+gpus*maxGPULinks > holds.elements:
		c.add(finding.Warning, "limit", &topo.Element{}, fmt.Sprintf("%d elements before %s adds the links between GPUs, and it holds %d", elements, c.library, holds.elements), cure)
	case elements > holds.oldElements:
		c.add(finding.Warning, "limit", &topo.Element{}, fmt.Sprintf("%d elements; %s holds %d %s, then %d", elements, c.library, holds.oldElements, holds.old, holds.elements), cure)
	}
}

// addedElements counts what NCCL adds for the machine's devices, and the GPUs that it adds.
func (c *checker) addedElements() (added, gpus int) {
	if c.machine == nil {
		return 0, 0
	}
	described := map[topo.BusID]bool{}
	for e := range c.File.All() {
		described[topo.BusID(e.Get("busid"))] = e.Holds("gpu") || e.Holds("nic")
	}
	count := func(devices []*topo.Device, inner int) (bare int) {
		for _, d := range devices {
			full, listed := described[d.ID]
			if !listed {
				added++
			}
			if !full {
				added, bare = added+inner, bare+1
			}
		}
		return bare
	}
	count(c.machine.FastNICs(), len([]string{"nic", "net"}))
	gpus = count(c.machine.GPUs(), len([]string{"gpu"}))
	return added, gpus
}
