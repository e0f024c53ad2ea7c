package topo_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	"weft/internal/host/topo/topotest"
	"weft/internal/tool/finding"
	topotool "weft/internal/tool/topo"
)

const (
	gpu topo.BusID = "0000:00:10.0"
	nic topo.BusID = "0000:00:11.0"
)

func read(t *testing.T, layers ...systree.Files) *topotool.Machine {
	t.Helper()
	return topotool.ReadMachine(systree.Build(t, layers...))
}

func flatGuest(t *testing.T) *topotool.Machine {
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

func TestOnlyAGuestThatHidesItsSwitchesIsFlat(t *testing.T) {
	guest := flatGuest(t)
	assert.Equal(t, []string{"flat"}, codes(topotool.CheckTree(guest, guest.View(nil))))

	bridges, slot := topotest.Switch(topotest.Bridge, 0x10, 2)
	switched := read(t, topotest.Guest("ff"), bridges, topotest.GPU.At(slot(0)), topotest.ConnectX.At(slot(1), "mlx5_0"))
	assert.Empty(t, topotool.CheckTree(switched, switched.View(nil)))

	guest.Guest = false
	assert.Empty(t, topotool.CheckTree(guest, guest.View(nil)))
}

func TestAMDFamiliesAreNumberedAsNCCLDoes(t *testing.T) {
	machine := read(t, systree.Files{"/proc/cpuinfo": "vendor_id : AuthenticAMD\ncpu family : 25\nmodel : 17\n\nmodel : 1"})
	assert.Equal(t, topo.Processor{Arch: "x86_64", Vendor: "AuthenticAMD", Family: 175, Model: 17}, machine.Processor)
}

func TestNamesFromSysfsCannotDriveATerminal(t *testing.T) {
	machine := read(t, topotest.ConnectX.At("pci0000:00/0000:00:11.0", "mlx\x1b[2J"))
	assert.Contains(t, topotool.Draw(machine.View(nil).CPUs[0]), "NIC 0000:00:11.0 mlx?[2J (32 GT/s x16, 48 GB/s)")
}

func TestBusIDsAsToolsPrintThem(t *testing.T) {
	for typed, want := range map[string]topo.BusID{"3B:00.0": "0000:3b:00.0", "00000001:3B:00.1": "0001:3b:00.1", "10000:1:0.0": "10000:01:00.0"} {
		id, err := topotool.ParseBusID(typed)
		require.NoError(t, err)
		assert.Equal(t, want, id)
	}
	for _, typed := range []string{"", "3b:00", "3b:20.0", "3b:00.8", strings.Repeat("0", 9) + ":3b:00.0"} {
		_, err := topotool.ParseBusID(typed)
		require.ErrorContains(t, err, "is not a PCI address", typed)
	}
}

func codes(findings []finding.Finding) (all []string) {
	for _, f := range findings {
		all = append(all, f.ID)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
