package vm

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	topotool "weft/internal/tool/topo"
)

// settings are the keys of a Proxmox configuration, or the parts of one value.
type settings map[string]string

const (
	maxHostPCI     = 16
	maxProxmoxNUMA = 8
)

var settingLine = regexp.MustCompile(`^([a-z][a-z0-9_-]*)\s*:\s*(.*)$`)

// readSettings stops at the first section: snapshots and pending changes follow there.
func readSettings(text string) (settings, error) {
	all := settings{}
	for i, line := range strings.Split(text, "\n") {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			break
		}
		if line == "" || line[0] == '#' {
			continue
		}
		match := settingLine.FindStringSubmatch(strings.ToLower(line))
		if match == nil {
			return nil, fmt.Errorf("line %d: %s is neither Proxmox's key: value nor libvirt's XML", i+1, config.Quote(line))
		}
		key := match[1]
		if _, twice := all[key]; twice {
			return nil, fmt.Errorf("line %d: %s is set twice", i+1, config.Quote(key))
		}
		if index, found := strings.CutPrefix(key, "hostpci"); found {
			if n, _ := strconv.Atoi(index); strconv.Itoa(n) != index || n < 0 || n >= maxHostPCI {
				return nil, fmt.Errorf("line %d: Proxmox has hostpci0 to hostpci%d, not %s", i+1, maxHostPCI-1, config.Quote(key))
			}
		}
		value, _, _ := strings.Cut(match[2], " #")
		all[key] = config.Clean(value)
	}
	return all, nil
}

// partsOf splits a value such as 0000:3b:00,pcie=1. A part without a key goes under implied.
func partsOf(value, implied string) settings {
	parts := settings{}
	for part := range strings.SplitSeq(value, ",") {
		if key, value, found := strings.Cut(part, "="); found {
			parts[config.Clean(key)] = config.Clean(value)
		} else if part = config.Clean(part); part != "" && parts[implied] == "" {
			parts[implied] = part
		}
	}
	return parts
}

func (s settings) isOn(key string) bool {
	switch s[key] {
	case "1", "on", "yes", "true":
		return true
	}
	return false
}

func parseProxmox(text string, root sysroot.Root, host *topotool.Machine) (*Config, error) {
	all, err := readSettings(text)
	if err != nil {
		return nil, err
	}
	c := &Config{Format: "Proxmox configuration", HostNode: map[int]int{}}
	if err := c.readProxmoxCPUs(all); err != nil {
		return nil, err
	}
	c.readArguments("args", all["args"])
	chipset, source := newChipset(all), newHostSource(root, host, all)
	if all["arch"] == "aarch64" || host.Processor.Arch == "arm64" {
		c.WhyUnknown, chipset = "only the layout of x86 guests is known", nil
	}
	for index := range maxHostPCI {
		label := fmt.Sprintf("hostpci%d", index)
		value, present := all[label]
		if !present {
			continue
		}
		parts := partsOf(value, "host")
		functions, err := source.functions(parts)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", label, err)
		}
		for function, p := range functions {
			p.Label = label
			if chipset != nil {
				on, slot, err := chipset.slotOf(index, parts)
				if err != nil {
					return nil, fmt.Errorf("%s: %w", label, err)
				}
				c.place(&p, on, position{slot, function})
			}
			c.Passed = append(c.Passed, p)
		}
	}
	if len(c.Passed) == 0 {
		return nil, errors.New("no hostpci line passes a device through")
	}
	return c, nil
}

func (c *Config) readProxmoxCPUs(all settings) error {
	sockets, socketsErr := parseCount("sockets", cmp.Or(all["sockets"], "1"))
	cores, coresErr := parseCount("cores", cmp.Or(all["cores"], "1"))
	if err := cmp.Or(socketsErr, coresErr); err != nil {
		return err
	}
	c.CPUs, c.Nodes = min(sockets*cores, maxCPUs), 1
	if !all.isOn("numa") {
		return nil
	}
	listed := 0
	for node := range maxProxmoxNUMA {
		if value, present := all[fmt.Sprintf("numa%d", node)]; present {
			listed++
			c.bind(node, partsOf(value, "")["hostnodes"])
		}
	}
	c.Nodes = cmp.Or(listed, sockets)
	return nil
}
