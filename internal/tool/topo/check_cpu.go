package topo

import (
	"fmt"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/host/topo"
	"weft/internal/tool/finding"
)

func (c *checker) checkCPU(e *topo.Element) {
	node, err := strconv.Atoi(e.Get("numaid"))
	if err != nil {
		c.add(finding.Problem, "numaid", e, "the numaid "+config.Quote(e.Get("numaid"))+" is not a number", "name a NUMA node that lscpu lists")
		return
	}
	if c.machine == nil {
		return
	}
	c.checkProcessor(e)
	mask, exists := c.machine.Affinity[node]
	affinity, stated := e.Lookup("affinity")
	switch {
	case stated && covers(affinity, c.machine.AllCPUs()):
		// Nothing is pinned, so the number only keeps the hypervisor's sockets apart.
	case !exists && node != topo.NoNUMA && len(c.machine.Affinity) > 0:
		c.add(finding.Warning, "numa-node", e, fmt.Sprintf("this machine has no NUMA node %d", node), cureByGenerate)
	case exists && stated && !sameCPUs(affinity, mask) && len(mask) <= maxValueLength:
		c.addRepaired(finding.Warning, "affinity", e, fmt.Sprintf("NCCL would pin its threads to %s, and the CPUs of node %d are %s", config.Quote(affinity), node, mask))
		e.Set("affinity", mask)
	}
}

func (c *checker) checkProcessor(e *topo.Element) {
	var missing []string
	for _, attr := range c.machine.Processor.Attrs() {
		if _, stated := e.Lookup(attr.Key); !stated {
			missing = append(missing, attr.Key)
			e.Set(attr.Key, attr.Value)
		}
	}
	if len(missing) > 0 {
		c.addRepaired(finding.Warning, "cpu-attributes", e,
			"cpu lacks "+strings.Join(missing, ", ")+"; NCCL fills them in only above a PCI device that the job uses, and can fail without them")
	}
}
