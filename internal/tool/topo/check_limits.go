package topo

import (
	"fmt"

	"weft/internal/config"
	"weft/internal/host/topo"
	"weft/internal/tool/finding"
)

// The limits of NCCL's parser.
const (
	maxValueLength = 253
	maxAttrs       = 16
	maxElements    = 255
	maxOldChildren = 32 // up to NCCL 2.20
)

// maxNVLinkPeers is the most nvlink elements that NCCL adds to a GPU of today's servers.
const maxNVLinkPeers = 7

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
	elements := 0
	for e := range c.File.All() {
		elements++
		attrs := len(e.Attrs)
		for _, key := range filledIn[e.Name] {
			if _, stated := e.Lookup(key); !stated {
				attrs++
			}
		}
		if attrs > maxAttrs {
			exceeded(e, fmt.Sprintf("%d attributes with those that NCCL adds, and it holds %d", attrs, maxAttrs), "remove those that NCCL does not read")
		}
		for _, attr := range e.Attrs {
			if !FitsValue(topo.Escape(attr.Value)) || !FitsValue(attr.Key) {
				exceeded(e, fmt.Sprintf("%s is longer than the %d characters that NCCL holds", config.Quote(attr.Key), maxValueLength), "shorten or remove it")
			}
		}
		if len(e.Children) > maxOldChildren {
			c.add(finding.Warning, "limit", e, fmt.Sprintf("%d elements inside one; NCCL holds %d up to 2.20, then 128", len(e.Children), maxOldChildren), "group them under switches")
		}
	}
	added, gpus := c.addedElements()
	const cure = "leave out the devices that jobs do not use"
	if elements += added; elements > maxElements {
		exceeded(&topo.Element{}, fmt.Sprintf("%d elements with those that NCCL adds, and it holds %d", elements, maxElements), cure)
	} else if elements+gpus*maxNVLinkPeers > maxElements {
		c.add(finding.Warning, "limit", &topo.Element{}, fmt.Sprintf("%d elements before NCCL adds the NVLinks, and it holds %d", elements, maxElements), cure)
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
