package topo

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"weft/internal/sysroot"
)

// Processor is a CPU in the terms of a topology file. Arch is empty if it is unknown.
type Processor struct {
	Arch, Vendor  string
	Family, Model int
}

// Attrs are the attributes of a cpu element that describe the processor.
func (p Processor) Attrs() []Attr {
	switch p.Arch {
	case "":
		return nil
	case "x86_64":
		return []Attr{{"arch", p.Arch}, {"vendor", p.Vendor}, {"familyid", strconv.Itoa(p.Family)}, {"modelid", strconv.Itoa(p.Model)}}
	}
	return []Attr{{"arch", p.Arch}}
}

func readProcessor(root sysroot.Root) (p Processor, guest bool) {
	first, _, _ := strings.Cut(root.Text(cpuInfo), "\n\n")
	fields := map[string]string{}
	for line := range strings.Lines(first) {
		key, value, _ := strings.Cut(line, ":")
		fields[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	switch {
	case fields["cpu family"] != "":
		family, _ := strconv.Atoi(fields["cpu family"])
		model, _ := strconv.Atoi(fields["model"])
		p = Processor{"x86_64", fields["vendor_id"], familyAsNCCL(family), model}
	case fields["CPU implementer"] != "":
		p.Arch = "arm64"
	case strings.HasPrefix(fields["cpu"], "POWER"):
		p.Arch = "ppc64"
	}
	return p, slices.Contains(strings.Fields(fields["flags"]), "hypervisor")
}

// familyAsNCCL shifts the extended family where Linux adds it: Zen 3 is 25 there and 175 here.
func familyAsNCCL(family int) int {
	const base = 15
	if family <= base {
		return family
	}
	return base + (family-base)<<4
}

var cpuMask = regexp.MustCompile(`^[0-9a-f]+(,[0-9a-f]+)*$`)

func readAffinity(root sysroot.Root) map[int]string {
	masks := map[int]string{}
	for _, name := range root.List(numaNodes) {
		node, err := strconv.Atoi(strings.TrimPrefix(name, "node"))
		if err != nil {
			continue
		}
		if mask := root.Text(numaNodes + "/" + name + "/cpumap"); cpuMask.MatchString(mask) {
			masks[node] = mask
		}
	}
	return masks
}

// sameCPUs compares masks, whatever their leading zeros.
func sameCPUs(a, b string) bool {
	return strings.EqualFold(strings.TrimLeft(a, "0,"), strings.TrimLeft(b, "0,"))
}
