package generate_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	"weft/internal/host/topo/topotest"
	topotool "weft/internal/tool/topo"
	"weft/internal/tool/topo/generate"
)

func TestNothingKnownIsRefusedOrMarked(t *testing.T) {
	guest := q35Guest(t, 1, "ff")
	_, err := generate.InGuest(guest, forNCCL)
	require.ErrorContains(t, err, "nothing in it shows which NIC is near which GPU")

	result, err := generate.InGuest(guest, generate.Options{Library: topotool.NCCL, Guess: true})
	require.NoError(t, err)
	assert.Equal(t, "0:[01:00.0 03:00.0] [02:00.0 04:00.0]", outline(result.File))
	assert.Regexp(t, "^<!-- GUESS", topo.Format(result.File))
}

func TestBridgesForSlotsAreNoSwitch(t *testing.T) {
	const dmi = "pci0000:00/0000:00:1e.0"
	const bridge = dmi + "/0000:05:01.0"
	guest := read(t, topotest.Guest("ff"),
		topotest.Function{Class: topo.SwitchClass, Vendor: "0x8086", Device: "0x244e"}.At(dmi),
		topotest.Function{Class: topo.SwitchClass, Vendor: "0x1b36", Device: "0x0001"}.At(bridge),
		topotest.GPU.At(bridge+"/0000:06:10.0"), topotest.ConnectX.At(bridge+"/0000:06:11.0", "mlx5_0"))
	_, err := generate.InGuest(guest, forNCCL)
	require.ErrorContains(t, err, "flat")
}

func TestNICsKeepTheirSlots(t *testing.T) {
	guest := read(t, topotest.Guest("ff"), topotest.Disk.At("pci0000:00/0000:00:00.0"),
		topotest.GPU.At("pci0000:00/0000:00:08.0"), topotest.ConnectX.At("pci0000:00/0000:00:09.0", "mlx5_0"),
		topotest.GPU.At("pci0000:00/0000:00:10.0"), topotest.ConnectX.At("pci0000:00/0000:00:11.0", "mlx5_1"))
	result, err := generate.FromPairs(guest, "0=mlx5_0,1=mlx5_1", forNCCL)
	require.NoError(t, err)
	assert.Equal(t, "0:[00:08.0 00:09.0] [00:10.0 00:11.0]", outline(result.File))
	view := load(t, result, guest)
	assert.Equal(t, topo.PIX, view.Distance("0000:00:10.0", "0000:00:11.0"))
	assert.Equal(t, topo.PHB, view.Distance("0000:00:10.0", "0000:00:09.0"))
}

func switched(t *testing.T, machine systree.Files, bridge, gpu topotest.Function) *topotool.Machine {
	t.Helper()
	bridges, slot := topotest.Switch(bridge, 0, 2)
	return read(t, machine, bridges, gpu.At(slot(0)), topotest.ConnectX.At(slot(1), "mlx5_0"))
}

func TestEmulatedSwitchGetsTheRealLink(t *testing.T) {
	guest := switched(t, topotest.Guest("ff"), topotest.Emulated, topotest.GPU)
	assert.Contains(t, topotool.CheckTree(guest, guest.View(nil))[0].Title, "2.5 GT/s x1, 0.188 GB/s")
	result, err := generate.InGuest(guest, forNCCL)
	require.NoError(t, err)
	gpu := load(t, result, guest).NodeOf("0000:03:00.0")
	assert.Equal(t, []topo.Link{{GTs: 32, Width: 16}, {GTs: 32, Width: 16}}, []topo.Link{gpu.Link, gpu.Parent().Link})

	clamped := topotest.GPU
	clamped.Speed, clamped.Width = topotest.Emulated.Speed, topotest.Emulated.Width
	guest = switched(t, topotest.Guest("ff"), topotest.Emulated, clamped)
	_, err = generate.InGuest(guest, forNCCL)
	require.ErrorContains(t, err, "--link 32x16")
	result, err = generate.InGuest(guest, generate.Options{Library: topotool.NCCL, Link: topo.Link{GTs: 16, Width: 16}})
	require.NoError(t, err)
	assert.InDelta(t, 24, load(t, result, guest).NodeOf("0000:03:00.0").Parent().Link.GBs(), 0)
}

func TestTrueTreeNeedsNoFile(t *testing.T) {
	for _, machine := range []systree.Files{topotest.Host("ff"), topotest.Guest("ff")} {
		result, err := generate.InGuest(switched(t, machine, topotest.Bridge, topotest.GPU), forNCCL)
		require.NoError(t, err)
		assert.Empty(t, result.File.Children)
		assert.Contains(t, topo.Format(result.File), "No topology file is needed")
	}
}

func TestPairsAsTyped(t *testing.T) {
	guest := q35Guest(t, 1, "0f", "f0")
	for list, want := range map[string]string{
		"GPU1 = mlx5_0 , 00000000:01:00.0=04:00.0,": "0:[02:00.0 03:00.0] [01:00.0 04:00.0]",
		"0+1=mlx5_0+mlx5_1@1":                       "1:[01:00.0 02:00.0 03:00.0 04:00.0]",
		"0=mlx5_0@1;1=mlx5_0":                       "1:[01:00.0 03:00.0 02:00.0]",
	} {
		result, err := generate.FromPairs(guest, list, forNCCL)
		require.NoError(t, err)
		assert.Equal(t, want, outline(result.File))
	}
	for list, want := range map[string]string{
		"":                      "names no pair",
		"0":                     "write GPU=NIC",
		"2=mlx5_0":              `"2" is no GPU here; counted from 0, they are: 0000:01:00.0, 0000:02:00.0`,
		"0=01:00.0":             `"01:00.0" is no NIC here; those on PCI are: mlx5_0 (0000:03:00.0)`,
		"0=mlx5_0@x":            `"x" is not a NUMA node`,
		"0=mlx5_0@0,1=mlx5_0@1": "shares a switch with a pair on NUMA node 0",
	} {
		_, err := generate.FromPairs(guest, list, forNCCL)
		require.ErrorContains(t, err, want)
	}
}

func TestNICsOffTheBusArePlacedByName(t *testing.T) {
	guest := read(t, topotest.Guest("ff"), topotest.AMDGPU.At("pci0000:00/0000:00:08.0"),
		topotest.Disk.At("pciffff:ff/ffff:ff:01.0"), systree.Files{"/sys/class/net/bond0/address": ""})
	result, err := generate.FromPairs(guest, "0=bond0", generate.Options{Library: topotool.RCCL})
	require.NoError(t, err)
	assert.Equal(t, "0:[00:08.0 bond0]", outline(result.File))
	assert.Equal(t, "2", result.File.Get("version"))
	assert.Equal(t, "ffff:ff:02.0", result.File.Children[0].Children[0].Get("busid"), "the first address is taken")
}

func TestAFileTooBigForNCCLIsRefused(t *testing.T) {
	layers := []systree.Files{topotest.Guest("ff"), topotest.GPU.At("pci0000:00/0000:00:08.0")}
	for i := 1; i <= 90; i++ {
		layers = append(layers, topotest.ConnectX.At(fmt.Sprintf("pci0000:%02x/0000:%02[1]x:00.0", i), fmt.Sprint("mlx5_", i)))
	}
	_, err := generate.InGuest(read(t, layers...), generate.Options{Library: topotool.NCCL, Guess: true})
	require.ErrorContains(t, err, "elements with those that NCCL adds")
}
