// Package vm reads which devices a virtual machine's configuration passes
// through, and works out where the guest will see them.
package vm

import (
	"fmt"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
)

// Passed is a PCI function of the hypervisor that the guest gets.
type Passed struct {
	Label string // as the configuration calls it
	Host  topo.BusID
	// Alternatives are the functions that the hypervisor may take in place of Host.
	Alternatives []topo.BusID
	// Guest is empty if the configuration does not determine it; Config.WhyUnknown says why.
	Guest topo.BusID
	// Route is empty if not even the slot is known.
	Route Route
	MAC   string
}

// Config is what matters here of a virtual machine.
type Config struct {
	Format     string
	Passed     []Passed
	WhyUnknown string
	CPUs       int // 0 if unknown
	// Nodes counts the guest's NUMA nodes; HostNode has the hypervisor's node
	// for those that are bound to exactly one.
	Nodes    int
	HostNode map[int]int
	Notes    []string
}

// maxCPUs is QEMU's limit.
const maxCPUs = 4096

// Parse reads a Proxmox configuration or libvirt's XML. The hypervisor's files
// say which functions a card has, and what a Proxmox mapping stands for.
func Parse(data []byte, root sysroot.Root, host *topotool.Machine) (*Config, error) {
	text := topo.PlainPunctuation(topo.Text(data))
	if strings.HasPrefix(strings.TrimSpace(text), "<") {
		return parseLibvirt(text)
	}
	return parseProxmox(text, root, host)
}

// bind records that a guest's node takes its memory from a set of the
// hypervisor's, such as 1 or 0-1, if that set has one member.
func (c *Config) bind(guestNode int, hostNodes string) {
	first, last, isRange := strings.Cut(strings.TrimSpace(hostNodes), "-")
	if node, err := strconv.Atoi(first); err == nil && (!isRange || first == last) {
		c.HostNode[guestNode] = node
	}
}

func parseCount(name, text string) (int, error) {
	count, err := strconv.Atoi(config.Clean(text))
	if err != nil || count < 1 || count > maxCPUs {
		return 0, fmt.Errorf("%s is %s, not a number from 1 to %d", name, config.Quote(text), maxCPUs)
	}
	return count, nil
}
