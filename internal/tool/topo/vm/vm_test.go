package vm_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo/topotest"
	topotool "weft/internal/tool/topo"
	"weft/internal/tool/topo/vm"
)

func parse(t *testing.T, text string) (*vm.Config, error) {
	t.Helper()
	root := systree.Build(t, topotest.GPU.At("pci0000:3b/0000:3b:00.0"), topotest.Disk.At("pci0000:3b/0000:3b:00.2"), systree.Files{
		"/proc/sys/kernel/hostname": "pve1.example\n",
		"/etc/pve/mapping/pci.cfg": "GPUs\n\tdescription map of GPUs\n\tmap id=10de:2330,node=pve2,path=0000:99:00.0\n" +
			"\tmap id=10de:2330,node=pve1,path=0000:3b:00.0\n\tmap id=10de:2330,node=pve1,path=0000:5e:00.0\n\nother\n\tmap node=pve1,path=0000:01:00.0\n",
	})
	return vm.Parse([]byte(text), root, topotool.ReadMachine(root))
}

// addresses lists host>guest, without the domains.
func addresses(t *testing.T, text string) string {
	t.Helper()
	config, err := parse(t, text)
	require.NoError(t, err)
	var all []string
	for _, passed := range config.Passed {
		all = append(all, fmt.Sprintf("%s>%s", passed.Host, passed.Guest))
	}
	return strings.ReplaceAll(strings.Join(all, " "), "0000:", "")
}

func TestProxmoxAddresses(t *testing.T) {
	for text, want := range map[string]string{
		"hostpci0: 3b:00\nhostpci2: host=5e:00.0":                                      "3b:00.0>00:10.0 3b:00.2>00:10.1 5e:00.0>00:1b.0",
		"hostpci4: 5e:00.0":                                                            "5e:00.0>02:0d.0",
		"hostpci4: 5e:00.0\nscsihw: virtio-scsi-single":                                "5e:00.0>03:0d.0",
		"hostpci4: 5e:00.0\nscsi14: disk":                                              "5e:00.0>03:0d.0",
		"hostpci0: 00:02.0,legacy-igd=1\nhostpci4: 5e:00.0":                            "00:02.0>00:02.0 5e:00.0>02:0d.0",
		"machine: type=pc-q35-8.1,viommu=intel\nhostpci1: 5e:00.0,pcie=1":              "5e:00.0>02:00.0",
		"machine: q35\nhostpci0: 5e:00.0,pcie=0":                                       "5e:00.0>06:10.0",
		"machine: q35\nhostpci0: 5e:00.0,pcie=on\nhostpci4: 86:00.0,pcie=1":            "5e:00.0>02:00.0 86:00.0>01:00.0",
		"machine: q35\nostype: win7\nhostpci4: 5e:00.0,pcie=1":                         "5e:00.0>00:09.0",
		"hostpci0: mapping=GPUs\nhostpci1: mapping=GPUs":                               "3b:00.0>00:10.0 5e:00.0>00:11.0",
		"hostpci0: 5e:00.0\n\n[before-upgrade]\nhostpci0: 3b:00.0\nhostpci1: 86:00.0":  "5e:00.0>00:10.0",
		"args: -device pci-bridge\nhostpci0: 5e:00.0\nhostpci4: 86:00.0":               "5e:00.0>00:10.0 86:00.0>",
		"arch: aarch64\nhostpci0: 5e:00.0":                                             "5e:00.0>",
		"\ufeff# notes\r\n\tMachine :\tq35 \r\nhostpci0: 0000:5E:00.0, pcie=1 # a\r\n": "5e:00.0>01:00.0",
	} {
		assert.Equal(t, want, addresses(t, text), text)
	}
}

func domain(inside string) string { return "<domain type='kvm'>" + inside + "</domain>" }

func hostdev(guest string) string {
	return "<hostdev type='pci'><source><address bus='0x3B' slot='0' function='0'/></source>" + guest + "</hostdev>"
}

func TestLibvirtAddresses(t *testing.T) {
	const port = "<controller type='pci' index='1' model='pcie-root-port'><address type='pci' bus='0' slot='2'/></controller>"
	onPort := hostdev("<address type='pci' bus='1' slot='0'/>")
	for inside, want := range map[string]string{
		port + onPort: "3b:00.0>01:00.0",
		port + "<controller type='pci' index='2' model='pcie-root-port'><address type='pci' bus='0' slot='1'/></controller>" + onPort: "3b:00.0>02:00.0",
		port + "<controller type='pci' index='2' model='pcie-root-port'/>" + onPort:                                                   "3b:00.0>",
		"<controller type='pci' index='1' model='pci-expander-bus'><target busNr='128'/></controller>" + onPort:                       "3b:00.0>81:00.0",
		hostdev(""): "3b:00.0>",
		"<interface type='bridge'/><interface type='hostdev'><source><address type='pci' bus='94' slot='0' function='2'/></source>" +
			"<address type='pci' bus='0' slot='0x09'/></interface>": "5e:00.2>00:09.0",
	} {
		assert.Equal(t, want, addresses(t, "\ufeff<?xml version='1.0' encoding='UTF-16'?>\r\n"+domain("<devices>"+inside+"</devices>")), inside)
	}
	assert.Equal(t, "3b:00.0>", addresses(t, domain("<devices>"+port+onPort+"</devices><qemu:commandline><qemu:arg value='pcie-root-port'/></qemu:commandline>")))
}

func TestNUMABindings(t *testing.T) {
	for _, text := range []string{
		"sockets: 2\ncores: 4\nnuma: 1\nnuma0: cpus=0-3,hostnodes=1,policy=bind\nnuma1: cpus=4-7,hostnodes=0-1\nhostpci0: 3b:00",
		domain("<vcpu>8</vcpu><cpu><numa><cell/><cell/></numa></cpu><numatune><memnode cellid='0' nodeset='1'/><memnode cellid='1' nodeset='0,1'/></numatune>" +
			"<devices>" + hostdev("") + "</devices>"),
	} {
		config, err := parse(t, text)
		require.NoError(t, err)
		assert.Equal(t, []int{8, 2}, []int{config.CPUs, config.Nodes})
		assert.Equal(t, map[int]int{0: 1}, config.HostNode)
	}
}

func TestBadConfigurationsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "no hostpci line",
		"cores: 2\n\x1b[2J":                    `line 2: "\x1b[2J" is neither`,
		"hostpci0: gpu":                        `hostpci0: "gpu" is not a PCI address`,
		"hostpci16: 3b:00":                     "hostpci0 to hostpci15",
		"hostpci0: 3b:00\nhostpci0: 5e:00":     "set twice",
		"hostpci0: 3b:00,pcie=1":               "needs machine: q35",
		"machine: q35\nhostpci5: 3b:00,pcie=1": "unless hostpci4 has pcie=1 too",
		"hostpci0: mapping=nics":               `0 device(s) for mapping "nics"`,
		"cores: 99999":                         `cores is "99999"`,
		"<system/>":                            "not a libvirt domain",
		"<domain>":                             "unexpected EOF",
		domain(""):                             "no hostdev element",
		domain("<devices><hostdev type='pci'/></devices>"):                                "no source address",
		domain("<devices>" + hostdev("<address type='pci' slot='0x20'/>") + "</devices>"): `slot of a PCI address is "0x20"`,
	} {
		_, err := parse(t, text)
		require.ErrorContains(t, err, want, text)
	}
}
