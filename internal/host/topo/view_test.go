package topo_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	"weft/internal/host/topo/topotest"
)

const (
	gpu topo.BusID = "0000:00:10.0"
	nic topo.BusID = "0000:00:11.0"
)

func read(t *testing.T, layers ...systree.Files) *topo.Machine {
	t.Helper()
	return topo.Read(systree.Build(t, layers...))
}

func flatGuest(t *testing.T) *topo.Machine {
	t.Helper()
	return read(t, topotest.Guest("00ff", "ff00"), topotest.GPU.At("pci0000:00/"+string(gpu)),
		topotest.ConnectX.At("pci0000:00/"+string(nic), "mlx5_0"), topotest.Disk.At("pci0000:00/0000:00:05.0"))
}

func parse(t *testing.T, text string) *topo.Element {
	t.Helper()
	file, err := topo.Parse([]byte(text))
	require.NoError(t, err)
	return file
}

// cascade has a GPU and a NIC on an inner switch, one NIC on the outer, and one on each CPU.
func cascade(bridge topotest.Function) []systree.Files {
	outer, slot := topotest.Switch(bridge, 0x10, 2)
	inner := slot(0)
	return []systree.Files{
		topotest.Host("0f", "f0"), outer, bridge.At(inner), bridge.At(inner + "/0000:20:00.0"), bridge.At(inner + "/0000:20:01.0"),
		topotest.GPU.At(inner + "/0000:20:00.0/0000:21:00.0"),
		topotest.ConnectX.At(inner+"/0000:20:01.0/0000:22:00.0", "mlx5_0"),
		topotest.ConnectX.At(slot(1), "mlx5_1"),
		bridge.At("pci0000:30/0000:30:01.0"), topotest.ConnectX.On(0).At("pci0000:30/0000:30:01.0/0000:31:00.0", "mlx5_2"),
		topotest.ConnectX.On(1).At("pci0000:80/0000:80:01.0", "mlx5_3"),
	}
}

func TestDistancesFollowNCCL(t *testing.T) {
	view := read(t, cascade(topotest.Bridge.On(0))...).View(nil)
	for id, want := range map[topo.BusID]topo.Distance{
		"0000:22:00.0": topo.PIX, "0000:14:00.0": topo.PXB, "0000:31:00.0": topo.PHB, "0000:80:01.0": topo.SYS, "0000:99:00.0": topo.SYS,
	} {
		assert.Equal(t, want, view.Distance("0000:21:00.0", id), id)
	}
}

func TestTwoLevelsOfABroadcomChipAreOneSwitch(t *testing.T) {
	broadcom := topotest.Bridge.On(0)
	broadcom.Vendor, broadcom.Device = "0x1000", "0xc010"
	layers := cascade(broadcom)
	_, slot := topotest.Switch(broadcom, 0x10, 2)
	for _, dir := range []string{slot(0), filepath.Dir(filepath.Dir(slot(0)))} {
		layers = append(layers, systree.Files{"/sys/devices/" + dir + "/subsystem_vendor": "0x1000", "/sys/devices/" + dir + "/subsystem_device": "0xa096"})
	}
	assert.Equal(t, topo.PIX, read(t, layers...).View(nil).Distance("0000:21:00.0", "0000:14:00.0"))
}

func TestAFileOverridesSysfs(t *testing.T) {
	machine := flatGuest(t)
	assert.Equal(t, topo.PHB, machine.View(nil).Distance(gpu, nic))

	for inside, want := range map[string]topo.Distance{
		`<pci busid="ffff:ff:01.0"><pci busid="0000:00:10.0"/><pci busid="0000:00:11.0"/></pci>`:                                                                 topo.PIX,
		`<pci busid="ffff:ff:01.0"><pci busid="0000:00:10.0"/><pci busid="ffff:ff:02.0"><nic><net name="mlx5_0"/></nic></pci></pci>`:                             topo.PIX,
		`<pci busid="ffff:ff:01.0"><pci busid="0000:00:10.0"/><pcilink target="ffff:ff:02.0"/></pci><pci busid="ffff:ff:02.0"><pci busid="0000:00:11.0"/></pci>`: topo.PXB,
		// The NIC stays on the node that sysfs gives it, -1.
		`<pci busid="0000:00:10.0"/>`: topo.SYS,
	} {
		file := parse(t, `<system version="1"><cpu numaid="0">`+inside+`</cpu></system>`)
		assert.Equal(t, want, machine.View(file).Distance(gpu, nic), inside)
	}
}
