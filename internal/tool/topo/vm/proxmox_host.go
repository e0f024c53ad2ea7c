package vm

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
)

const (
	mappingFile  = "/etc/pve/mapping/pci.cfg"
	hostnameFile = "/proc/sys/kernel/hostname"
	maxFunctions = 8
)

// hostSource turns the host= or mapping= of a hostpci line into functions of the hypervisor.
type hostSource struct {
	root sysroot.Root
	host *topotool.Machine
	// wanted and taken count the lines that use each mapping: all, and so far.
	wanted, taken map[string]int
}

func newHostSource(root sysroot.Root, host *topotool.Machine, all settings) hostSource {
	s := hostSource{root, host, map[string]int{}, map[string]int{}}
	for index := range maxHostPCI {
		s.wanted[hostPCI(all, index)["mapping"]]++
	}
	return s
}

// functions lists them in the order of their function numbers in the guest.
func (s hostSource) functions(parts settings) ([]Passed, error) {
	name := parts["mapping"]
	if name == "" {
		return s.expand(parts["host"])
	}
	choices := s.mapping(name)
	if s.taken[name] >= len(choices) {
		return nil, fmt.Errorf("%s has %d device(s) for mapping %s on this node, and the VM needs %d",
			mappingFile, len(choices), config.Quote(name), s.wanted[name])
	}
	functions, err := s.expand(choices[s.taken[name]])
	s.taken[name]++
	if err != nil || s.wanted[name] == len(choices) {
		return functions, err
	}
	// Proxmox takes the first that no other VM holds when this one starts.
	for _, choice := range choices {
		other, err := s.expand(choice)
		if err != nil {
			return nil, err
		}
		functions[0].Alternatives = append(functions[0].Alternatives, other[0].Host)
	}
	return functions, nil
}

// expand reads a list such as 3b:00.0;3b:00.1. A slot stands for all its functions.
func (s hostSource) expand(list string) (functions []Passed, err error) {
	for typed := range strings.SplitSeq(list, ";") {
		id, err := topotool.ParseBusID(typed)
		if err == nil {
			functions = append(functions, Passed{Host: id})
			continue
		}
		first, slotErr := topotool.ParseBusID(config.Clean(typed) + ".0")
		if slotErr != nil {
			return nil, err
		}
		card := s.host.Select(func(d *topo.Device) bool { return d.ID.Slot() == first.Slot() })
		if len(card) == 0 {
			functions = append(functions, Passed{Host: first})
		}
		for _, d := range card {
			functions = append(functions, Passed{Host: d.ID})
		}
	}
	if len(functions) > maxFunctions {
		return nil, errors.New("a slot holds at most 8 functions")
	}
	return functions, nil
}

// mapping lists the devices that a resource mapping offers on this node.
func (s hostSource) mapping(name string) (choices []string) {
	node, _, _ := strings.Cut(strings.ToLower(s.root.Text(hostnameFile)), ".")
	section := ""
	for line := range strings.Lines(strings.ToLower(s.root.Text(mappingFile))) {
		fields := strings.Fields(line)
		switch {
		case len(fields) == 1 && strings.HasPrefix(line, fields[0]):
			section = fields[0]
		case len(fields) > 1 && fields[0] == "map" && section == name:
			if parts := partsOf(fields[1], ""); parts["node"] == node && !slices.Contains(choices, parts["path"]) {
				choices = append(choices, parts["path"])
			}
		}
	}
	return choices
}
