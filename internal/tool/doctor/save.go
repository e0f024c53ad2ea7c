package doctor

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"weft/internal/gdr"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/doctor/snapshot"
	"weft/internal/tool/finding"
	topotool "weft/internal/tool/topo"
	"weft/internal/tool/topo/vm"
)

// ownPaths are the files that only this package reads.
var ownPaths = []string{
	"/sys/class/net/*/speed", "/sys/class/net/*/carrier_down_count",
	"/sys/class/infiniband/*/ports/*/counters/link_downed",
	"/sys/bus/pci/devices/*/iommu_group/type", "/sys/hypervisor/type",
}

// serialLine is how a CPU or a GPU shows its own number.
var serialLine = regexp.MustCompile(`(?mi)^(Serial|GPU UUID)\s*:.*\n?`)

// Save writes all that Check and weft topo read to a new archive, and returns a description of it.
func Save(name string, root sysroot.Root, facts probe.Facts) (contents string, err error) {
	saved := snapshot.New(root)
	saved.Copy(slices.Concat(rdma.Paths(root), gdr.Paths(), topotool.Paths, vm.Paths, ownPaths)...)
	saved.Edit(func(content []byte) []byte { return serialLine.ReplaceAll(content, nil) })
	for _, bridge := range topotool.ReadMachine(root).Select(func(d *topo.Device) bool { return d.Kind == topo.Switch }) {
		saved.Copy(bridge.Path + "/config")
	}
	machines := vm.Excerpts(root)
	for path, excerpt := range machines {
		saved.Put(path, excerpt)
	}
	for path, excerpt := range gdr.Excerpts(root) {
		saved.Put(path, excerpt)
	}
	for _, name := range []string{topologyFile(facts), facts.GraphFile} {
		if data, err := readXML(root, facts, name); err == nil {
			saved.Put(name, data)
		}
	}
	record, err := json.MarshalIndent(facts, "", "  ")
	if err != nil {
		return "", err
	}
	saved.Put(probe.SavedPath, record)

	var archive bytes.Buffer
	if err := saved.Write(&archive); err != nil {
		return "", err
	}
	if err := os.WriteFile(name, archive.Bytes(), 0o600); err != nil {
		return "", err
	}
	variables := strings.Join(facts.Env.Names(), " ")
	if variables == "" {
		variables = "none is set"
	}
	var hypervisor string
	if len(machines) > 0 {
		hypervisor = finding.Labelled("  - ", "the PCI mappings, and the CPUs and PCI devices of "+finding.Counted(len(machines), "virtual machine"))
	}
	return fmt.Sprintf("Saved %s: %d files, %d KiB, which tar tf lists. It holds\n", name, saved.Files(), (archive.Len()+1023)/1024) +
		finding.Labelled("  - ", "the host's name, its interfaces with their IP and MAC addresses, and its RDMA ports, GUIDs and GIDs") +
		finding.Labelled("  - ", "the PCI tree, the CPU and GPU models, the names of kernel modules, and this process's limits and status") +
		finding.Labelled("  - ", "the topology and graph files if there are any, the paths of the libraries, and weft's start-up log") + hypervisor +
		finding.Labelled("  - ", "the NCCL_, RCCL_, WEFT_, OFI_NCCL_ and FI_ variables, less any named like a secret: "+variables), nil
}
