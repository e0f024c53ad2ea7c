package doctor

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/gdr"
	"weft/internal/host/rdma"
	"weft/internal/host/topo"
	"weft/internal/tool/finding"
)

const envGDRLevel = "NCCL_NET_GDR_LEVEL"

// checkedNIC is a NIC that weft uses, and whether it reaches GPU memory.
type checkedNIC struct {
	name, pciPath string
	able          gdr.Answer
}

func (c *checker) checkGPUDirect(view *topo.View) {
	nics, gpus := c.checkNICs(), c.machine.GPUs()
	switch {
	case len(nics) == 0:
		c.describe(topicGPUDirect, "no: it takes an RDMA NIC (%s here)", finding.Counted(len(gpus), "GPU"))
		return
	case len(gpus) == 0:
		return
	}
	level := c.gdrLevel()
	var routes []route
	for _, gpu := range gpus {
		pairs := make([]Pair, len(nics))
		for i, nic := range nics {
			distance := view.Distance(gpu.ID, topo.BusID(path.Base(nic.pciPath)))
			pairs[i] = Pair{GPU: string(gpu.ID), NIC: nic.name, Distance: distance, Able: nic.able.String(), Used: nic.able == gdr.Yes && distance <= level}
			if pairs[i].Used {
				routes = append(routes, route{gpu.Path, nic.pciPath})
			}
		}
		c.Pairs = append(c.Pairs, pairs...)
		c.describe(topicGPUDirect, "GPU %s: %s", gpu.ID, describePairs(pairs))
		c.checkReach(pairs, level)
	}
	c.checkIsolation(routes)
}

// checkNICs gives the result for verbs ports, and takes the plugin's word for libfabric's NICs.
func (c *checker) checkNICs() (nics []checkedNIC) {
	var summaries []string
	names := map[string][]string{}
	for _, port := range c.ports {
		result := c.checkNIC(port)
		c.gdrResults = append(c.gdrResults, result)
		nics = append(nics, checkedNIC{result.NIC, c.deviceOf(port).PCIPath, result.Answer()})
		summary := summarise(result)
		if names[summary] == nil {
			summaries = append(summaries, summary)
		}
		names[summary] = append(names[summary], result.NIC)
	}
	for _, summary := range summaries {
		c.describe(topicGPUDirect, "%s: %s", strings.Join(names[summary], " "), summary)
	}
	for _, device := range c.facts.Weft.Devices {
		if len(c.ports) == 0 && device.TakesGPU {
			nics = append(nics, checkedNIC{device.Name, device.PCIPath, gdr.Yes})
		}
	}
	return nics
}

func (c *checker) checkNIC(port rdma.Choice) gdr.Result {
	nic := gdr.NIC{Name: port.Identity.Name, PCIPath: c.deviceOf(port).PCIPath}
	if errno := c.facts.Libraries.Devices[port.Device].DMABuf; errno != 0 {
		nic.ProbeDMABuf = func() error { return errno }
	}
	result := c.gpus.CheckNIC(nic, nil)
	evidence := []string{"peer memory: " + result.PeerMemory.String(), "dma-buf: " + result.DMABuf.String()}
	switch {
	case result.Warn && result.Answer() == gdr.No:
		c.Findings.Add(finding.Finding{
			Severity: finding.Warning, ID: "gpudirect", Title: "without GPUDirect all data is copied through host memory",
			Evidence: evidence, Cure: "To get it, " + result.Cure(),
		})
	case result.Answer() == gdr.Unknown:
		c.Findings.Add(finding.Finding{
			Severity: finding.Note, ID: "gpudirect-unknown", Title: "the files do not show whether GPUDirect works", Evidence: evidence,
			Cure: "In a job weft tries real GPU memory, and logs the result with NCCL_DEBUG=INFO. If that stays unknown, " +
				cmp.Or(result.Cure(), "set "+config.EnvGDR+"=on"),
		})
	case c.rccl && result.Offers(gdr.DMABuf) && !result.Offers(gdr.PeerMemory) && c.value("NCCL_DMABUF_ENABLE") != "1":
		c.Findings.Add(finding.Finding{
			Severity: finding.Warning, ID: "dmabuf", Title: "GPUDirect needs dma-buf here, which RCCL 2.21 uses only if told to",
			Evidence: evidence, Cure: c.spell(advice.Set("NCCL_DMABUF_ENABLE", "1")),
		})
	}
	return result
}

func summarise(result gdr.Result) string {
	switch {
	case result.Offers(gdr.PeerMemory) && result.Offers(gdr.DMABuf):
		return "yes, by dma-buf and by peer memory"
	case result.Offers(gdr.PeerMemory):
		return "yes, by peer memory (" + result.PeerMemory.Evidence[0] + ")"
	case result.Offers(gdr.DMABuf):
		return "yes, by dma-buf (" + result.DMABuf.Evidence[0] + ")"
	case result.Answer() == gdr.No && !result.Warn:
		return "no (" + result.PeerMemory.Evidence[0] + ")"
	}
	return result.Answer().String()
}

// describePairs lists one GPU's NICs from near to far.
func describePairs(pairs []Pair) string {
	var groups []string
	for distance := topo.PIX; distance <= topo.SYS; distance++ {
		for _, used := range []bool{true, false} {
			var names []string
			for _, pair := range pairs {
				if pair.Distance == distance && pair.Used == used {
					names = append(names, pair.NIC)
				}
			}
			if len(names) > maxNamed {
				names = []string{finding.Counted(len(names), "NIC")}
			}
			if len(names) > 0 {
				groups = append(groups, fmt.Sprintf("%s %v %s", strings.Join(names, " "), distance, map[bool]string{true: "yes", false: "no"}[used]))
			}
		}
	}
	return strings.Join(groups, "; ")
}

// checkReach finds a GPU that only distance keeps from GPUDirect.
func (c *checker) checkReach(pairs []Pair, level topo.Distance) {
	able := slices.DeleteFunc(slices.Clone(pairs), func(p Pair) bool { return p.Able != gdr.Yes.String() })
	if len(able) == 0 || slices.ContainsFunc(able, func(p Pair) bool { return p.Used }) {
		return
	}
	nearest := slices.MinFunc(able, func(a, b Pair) int { return cmp.Compare(a.Distance, b.Distance) })
	f := finding.Finding{
		Severity: finding.Warning, ID: "distance", Title: "GPUDirect works, but " + c.library() + " will not use it at this distance",
		Evidence: []string{
			fmt.Sprintf("the limit is %v (%s)", level, c.shown(envGDRLevel)),
			fmt.Sprintf("GPU %s is at %v from its nearest NIC, %s", nearest.GPU, nearest.Distance, nearest.NIC),
		},
		Cure: c.spell(advice.Set(envGDRLevel, nearest.Distance.String()).
			Between("", " and compare the speed. NVLink or C2C, which sysfs does not show, may already give a nearer path")),
	}
	switch {
	case nearest.Distance <= topo.DefaultGDRLevel:
		f.Cure = c.spell(advice.Unset(envGDRLevel))
	case c.machine.Guest: // the topology has the finding, with the better cure
		return
	}
	c.Findings.Add(f)
}

// gdrLevel reads the limit as NCCL does: a name in capitals, or a leading number.
func (c *checker) gdrLevel() topo.Distance {
	raw := c.value(envGDRLevel)
	named := map[string]topo.Distance{
		"LOC": 0, "NVL": 0, "NVB": 0, "C2C": 0, "PIX": topo.PIX, "PXB": topo.PXB, "P2C": topo.PXB, "PXN": topo.PXB, "PHB": topo.PHB, "SYS": topo.SYS,
	}
	if level, known := named[raw]; known {
		return level
	}
	if number, err := strconv.Atoi(raw[:len(raw)-len(strings.TrimLeft(raw, "0123456789"))]); err == nil {
		return min(topo.Distance(number), topo.SYS)
	}
	if raw != "" {
		cure := advice.Unset(envGDRLevel).Between("write LOC, PIX, PXB, PHB or SYS, or ", "")
		meant := strings.ToUpper(config.Clean(raw))
		if _, known := named[meant]; known || len(meant) == 1 && unicode.IsDigit(rune(meant[0])) {
			cure = advice.Write(envGDRLevel, meant)
		}
		c.Findings.Add(finding.Finding{
			Severity: finding.Warning, ID: "mistyped", Title: c.library() + " ignores this " + envGDRLevel,
			Evidence: []string{c.shown(envGDRLevel)}, Cure: c.spell(cure),
		})
	}
	return topo.DefaultGDRLevel
}
