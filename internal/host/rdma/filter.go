package rdma

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/sysroot"
)

// This file compares NCCL_IB_HCA with the devices that are really there.

func showFilter(filter config.NameFilter) string {
	return config.Show(config.EnvIBHCA, filter.String())
}

func covers(entry config.NameEntry, exact bool, port Port) bool {
	return config.NameFilter{Exact: exact, Entries: []config.NameEntry{entry}}.MatchPort(port.Device, port.Number)
}

func namesExactly(filter config.NameFilter, port Port) bool {
	return slices.ContainsFunc(filter.Entries, func(e config.NameEntry) bool { return covers(e, true, port) })
}

// choiceOf takes the rail and the plane from the first entry that covers the port, as NCCL does.
func choiceOf(filter config.NameFilter, port Port, gid GIDChoice) Choice {
	choice := Choice{Port: port, GID: gid}
	if at := slices.IndexFunc(filter.Entries, func(e config.NameEntry) bool { return covers(e, filter.Exact, port) }); at >= 0 {
		choice.Rail, choice.Plane = label(filter.Entries[at].Rail), label(filter.Entries[at].Plane)
	}
	return choice
}

func label(number int) string {
	if number == config.Unset {
		return ""
	}
	return strconv.Itoa(number)
}

func allPorts(devices []Device) []Port {
	var ports []Port
	for _, device := range devices {
		ports = append(ports, device.Ports...)
	}
	return ports
}

func deviceNames(devices []Device) string { return brief(namesOf(devices), ", ") }

func namesOf(devices []Device) []string {
	names := make([]string, len(devices))
	for i, device := range devices {
		names[i] = device.Name
	}
	return names
}

// unmatchedEntries explains each entry that names no port. Excluding a device
// that is absent is harmless, unless the name stands for one that is present.
func unmatchedEntries(root sysroot.Root, devices []Device, filter config.NameFilter) (reasons []string) {
	ports, spelt := allPorts(devices), filter.SpeltOut(namesOf(devices))
	for _, entry := range filter.Entries {
		if slices.ContainsFunc(ports, func(p Port) bool { return covers(entry, filter.Exact, p) }) {
			continue
		}
		if _, reason := mistakenName(root, ports, entry); reason != "" {
			reasons = append(reasons, reason)
		} else if !filter.Exclude || !slices.Contains(spelt.Entries, entry) {
			reasons = append(reasons, "there is no device "+config.Quote(entry.Name))
		}
	}
	return reasons
}

// mistakenName finds the device that an entry stands for, although it does not match.
func mistakenName(root sysroot.Root, ports []Port, entry config.NameEntry) (device, reason string) {
	for _, port := range ports {
		switch {
		case port.Device == entry.Name:
			return port.Device, fmt.Sprintf("%s has no port %d", port.Device, entry.Port)
		case strings.EqualFold(port.Device, entry.Name):
			return port.Device, fmt.Sprintf("%s is spelt %s", config.Quote(entry.Name), port.Device)
		case port.Netdev == entry.Name:
			return port.Device, fmt.Sprintf("%s is a network interface; its device is %s", entry.Name, port.Device)
		}
	}
	for _, port := range ports {
		for _, gid := range ReadGIDs(root, port) {
			if gid.Netdev == entry.Name || gid.Addr.String() == entry.Name {
				return port.Device, fmt.Sprintf("%s is not a device; it belongs to %s", entry.Name, port.Device)
			}
		}
	}
	return "", ""
}

// nearestFilter is the cure for a filter with entries that select no usable port. There is none if no port is usable.
func nearestFilter(root sysroot.Root, devices []Device, s config.IB) advice.Cure {
	var usable []string
	for _, device := range devices {
		if device.connects() && slices.ContainsFunc(device.Ports, func(p Port) bool {
			_, err := ChooseGID(root, p, s)
			return p.State == Active && err == nil
		}) {
			usable = append(usable, device.Name)
		}
	}
	ports, filter := allPorts(devices), s.HCA
	meant := func(word string) string {
		device, _ := mistakenName(root, ports, config.NameEntry{Name: word})
		return device
	}
	if len(usable) == 0 {
		return advice.Cure{}
	}
	return advice.Set(config.EnvIBHCA, filter.Nearest(usable, namesOf(devices), meant).String())
}

// Only is the cure of keeping to some of the ports.
func Only(devices []Device, ports []Choice) advice.Cure {
	filter := config.NameFilter{Exact: true}
	number := func(label string) int {
		if n, err := strconv.Atoi(label); err == nil {
			return n
		}
		return config.Unset
	}
	for _, port := range ports {
		entry := config.NameEntry{Name: port.Device, Port: config.Unset, Rail: number(port.Rail), Plane: number(port.Plane)}
		if slices.ContainsFunc(devices, func(d Device) bool { return d.Name == port.Device && len(d.Ports) > 1 }) {
			entry.Port = port.Number
		}
		filter.Entries = append(filter.Entries, entry)
	}
	return advice.Set(config.EnvIBHCA, filter.String())
}

func filterWarnings(root sysroot.Root, devices []Device, s config.IB, unmatched []string) (warnings []advice.Notice) {
	filter := s.HCA
	if len(unmatched) > 0 {
		warnings = append(warnings, portNotice(nearestFilter(root, devices, s),
			"%s: %s. This host has %s", showFilter(filter), brief(unmatched, "; "), deviceNames(devices)))
	}
	if filter.Exact || filter.Exclude || filter.IsEmpty() {
		return warnings
	}
	ports := allPorts(devices)
	meant := asMeant(filter, devices)
	extra := keep(ports, func(p Port) bool {
		return p.State == Active && filter.MatchPort(p.Device, p.Number) && !meant.MatchPort(p.Device, p.Number)
	})
	if len(extra) > 0 {
		warnings = append(warnings, portNotice(advice.Write(config.EnvIBHCA, meant.String()).Between("for exact names ", ""),
			"%s also selects %s, because a name is a prefix", showFilter(filter), list(extra)))
	}
	return warnings
}

// asMeant takes a device's whole name as exact, and spells out the other prefixes.
func asMeant(filter config.NameFilter, devices []Device) config.NameFilter {
	meant := config.NameFilter{Exact: true}
	for _, entry := range filter.Entries {
		matching := keep(devices, func(d Device) bool { return d.Name == entry.Name })
		if len(matching) == 0 {
			matching = keep(devices, func(d Device) bool { return strings.HasPrefix(d.Name, entry.Name) })
		}
		for _, device := range matching {
			entry.Name = device.Name
			meant.Entries = append(meant.Entries, entry)
		}
	}
	return meant
}
