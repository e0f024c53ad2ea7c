package fakeefa

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// Sysfs is the directory that stands for each host's /sys. A test may add to it.
func (f *Fabric) Sysfs() string { return f.sysfs }

// Wrapper starts a command that sees Sysfs as /sys. It needs root, or a harness.Host.
func (f *Fabric) Wrapper() []string {
	const script = `mount --rbind /sys/devices/system "$0/devices/system" && mount --rbind "$0" /sys && exec "$@"`
	return []string{"unshare", "--mount", "sh", "-c", script, f.sysfs}
}

// writeSysfs puts each group of NICs, and its GPUs, under a PCI switch of their own.
func (f *Fabric) writeSysfs() {
	const amazon, nvidia, h100 = 0x1d0f, 0x10de, 0x2330
	const bridge, ethernet, gpu = 0x060400, 0x020000, 0x030200
	require.NoError(f.t, os.MkdirAll(filepath.Join(f.sysfs, "devices/system"), 0o755))
	f.write("class/infiniband_verbs/abi_version", "6")
	f.write("devices/virtual/dmi/id/sys_vendor", "Amazon EC2")
	f.write("devices/virtual/dmi/id/product_name", f.Product)
	f.link("class/dmi/id", "devices/virtual/dmi/id")
	for first := 0; first < f.NICs; first += f.NICsPerSwitch {
		bus := 0x10 * (1 + first/f.NICsPerSwitch)
		rootPort := f.addPCI(fmt.Sprintf("devices/pci0000:%02x", bus), bus, 0, bridge, amazon, 0x0200)
		upstream := f.addPCI(rootPort, bus+1, 0, bridge, amazon, 0x0200)
		plug := func(slot int, class, vendor, device uint32) string {
			return f.addPCI(f.addPCI(upstream, bus+2, slot, bridge, amazon, 0x0200), bus+3+slot, 0, class, vendor, device)
		}
		for slot := range min(f.NICsPerSwitch, f.NICs-first) {
			f.addNIC(plug(slot, ethernet, amazon, f.Part), fmt.Sprint("efa_", first+slot))
		}
		for slot := range f.GPUsPerSwitch {
			plug(f.NICsPerSwitch+slot, gpu, nvidia, h100)
		}
	}
}

func (f *Fabric) addPCI(parent string, bus, slot int, class, vendor, device uint32) (path string) {
	address := fmt.Sprintf("0000:%02x:%02x.0", bus, slot)
	path = filepath.Join(parent, address)
	f.write(path+"/class", fmt.Sprintf("0x%06x", class))
	f.write(path+"/vendor", fmt.Sprintf("0x%04x", vendor))
	f.write(path+"/device", fmt.Sprintf("0x%04x", device))
	f.link("bus/pci/devices/"+address, path)
	return path
}

func (f *Fabric) addNIC(path, name string) {
	const driver = "bus/pci/drivers/efa"
	own := filepath.Join(path, "infiniband", name)
	f.link(filepath.Join(driver, filepath.Base(path)), path)
	f.link(path+"/driver", driver)
	f.link(own+"/device", path)
	f.link("class/infiniband/"+name, own)
}

func (f *Fabric) write(name, line string) {
	path := filepath.Join(f.sysfs, name)
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(f.t, os.WriteFile(path, []byte(line+"\n"), 0o644))
}

// link is relative, like the kernel's, so that it holds wherever the tree is mounted.
func (f *Fabric) link(name, target string) {
	relative, err := filepath.Rel(filepath.Dir(name), target)
	require.NoError(f.t, err)
	path := filepath.Join(f.sysfs, name)
	require.NoError(f.t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(f.t, os.Symlink(relative, path))
}
