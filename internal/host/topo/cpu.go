package topo

import (
	"slices"
	"strconv"
	"strings"

	"weft/internal/host/sysroot"
)

// CPUInfo is the file that ReadProcessor reads.
const CPUInfo = "/proc/cpuinfo"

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
		return []Attr{{Key: "arch", Value: p.Arch}, {Key: "vendor", Value: p.Vendor}, {Key: "familyid", Value: strconv.Itoa(p.Family)}, {Key: "modelid", Value: strconv.Itoa(p.Model)}}
	}
	return []Attr{{Key: "arch", Value: p.Arch}}
}

// ReadProcessor also reports whether the machine is a guest, as far as its CPU says.
func ReadProcessor(root sysroot.Root) (p Processor, guest bool) {
	first, _, _ := strings.Cut(root.Text(CPUInfo), "\n\n")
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
