package vm

import (
	"encoding/xml"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
)

// Paths are the hypervisor's own files that Parse reads.
var Paths = []string{mappingFile, hostnameFile}

// maxSaved is more virtual machines than a host has devices to give.
const maxSaved = 256

// placingKey matches the keys of a Proxmox configuration that decide where a device appears.
var placingKey = regexp.MustCompile(`^(hostpci\d+|numa\d*|machine|arch|ostype|sockets|cores|scsihw)$`)

// Excerpts returns, by path, the configuration of each VM that is given a PCI device.
// Only what Parse reads is kept, as the rest may hold passwords and keys.
func Excerpts(root sysroot.Root) map[string][]byte {
	excerpts := map[string][]byte{}
	for folder, excerpt := range map[string]func(text string) []byte{"/etc/pve/qemu-server/": proxmoxExcerpt, "/etc/libvirt/qemu/": libvirtExcerpt} {
		names := root.List(folder)
		for _, name := range names[:min(len(names), maxSaved)] {
			data, _ := root.ReadFile(folder+name, topo.MaxFileSize) // only root may
			if kept := excerpt(topo.Text(data)); kept != nil {
				excerpts[folder+name] = kept
			}
		}
	}
	return excerpts
}

func proxmoxExcerpt(text string) (kept []byte) {
	all, _ := readSettings(text) // nothing of a malformed one
	passes := false
	for _, key := range slices.Sorted(maps.Keys(all)) {
		switch passes = passes || strings.HasPrefix(key, "hostpci"); {
		case placingKey.MatchString(key):
			kept = fmt.Appendf(kept, "%s: %s\n", key, all[key])
		case strings.HasPrefix(key, "scsi"):
			kept = fmt.Appendf(kept, "%s: a disk\n", key)
		case key == "args":
			kept = fmt.Appendf(kept, "args: %s\n", argumentsExcerpt(all[key]))
		}
	}
	if !passes {
		return nil
	}
	return kept
}

func libvirtExcerpt(text string) []byte {
	var d domain
	if topo.NewXMLDecoder(text).Decode(&d) != nil {
		return nil
	}
	d.Interfaces = slices.DeleteFunc(d.Interfaces, func(device hostDevice) bool { return device.Type != "hostdev" })
	if len(d.HostDevices)+len(d.Interfaces) == 0 {
		return nil
	}
	for i, argument := range d.Arguments {
		d.Arguments[i].Value = argumentsExcerpt(argument.Value)
	}
	kept, _ := xml.MarshalIndent(d, "", "  ") // it holds only text and numbers
	return kept
}

// argumentsExcerpt keeps the words that readArguments looks for.
func argumentsExcerpt(arguments string) string {
	words := addsBridges.FindAllString(arguments, -1)
	if strings.Contains(arguments, passesDevice) {
		words = append(words, passesDevice)
	}
	return strings.Join(words, " ")
}
