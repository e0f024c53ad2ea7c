package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo/topotest"
)

// runTopo returns standard output and standard error apart.
func runTopo(input string, arguments ...string) (output, notes string, err error) {
	var out, errOut strings.Builder
	root := newRootCommand()
	root.SetIn(strings.NewReader(input))
	root.SetOut(&out)
	root.SetErr(&errOut)
	root.SetArgs(append([]string{"topo"}, arguments...))
	err = root.Execute()
	return out.String(), errOut.String(), err
}

func topoGuest(t *testing.T) string {
	t.Helper()
	return "--sysroot=" + string(systree.Build(t, topotest.Guest("ff"),
		topotest.GPU.At("pci0000:00/0000:00:10.0"), topotest.ConnectX.At("pci0000:00/0000:00:11.0", "mlx5_0")))
}

func TestTopoFromHypervisorToGuest(t *testing.T) {
	bridges, slot := topotest.Switch(topotest.Bridge, 0x10, 2)
	host := systree.Build(t, topotest.Host("ff"), bridges, topotest.GPU.At(slot(0)), topotest.ConnectX.At(slot(1)))
	text, notes, err := runTopo("hostpci0: 13:00\nhostpci1: 14:00\n", "generate", "--sysroot", string(host), "--vm", "-")
	require.NoError(t, err)
	assert.Contains(t, notes, "note: The guest's addresses are derived")
	file, guest := filepath.Join(t.TempDir(), "topo.xml"), topoGuest(t)
	require.NoError(t, os.WriteFile(file, []byte(text), 0o600))

	output, _, err := runTopo("", "check", guest, file)
	require.NoError(t, err)
	assert.Equal(t, file+": NCCL can use it\n", output)

	output, _, err = runTopo("", "show", guest)
	require.NoError(t, err)
	assert.Contains(t, output, "mlx5_0  PHB\n")
	assert.Contains(t, output, "NCCL leaves GPUDirect off")

	output, _, err = runTopo("", "show", guest, "--file", file)
	require.NoError(t, err)
	assert.Contains(t, output, "`- switch ffff:ff:01.0 (32 GT/s x16, 48 GB/s)\n   |- GPU 0000:00:10.0")
	assert.Contains(t, output, "mlx5_0  PIX\n")

	output, _, err = runTopo("", "show", guest, "--file", file, "--json")
	require.NoError(t, err)
	assert.Contains(t, output, `"distance": "PIX"`)

	_, _, err = runTopo("", "show", guest, "--file", file, "--rccl")
	require.ErrorContains(t, err, "RCCL would refuse")
}

func TestTopoCheckRepairs(t *testing.T) {
	guest := topoGuest(t)
	clean, _, err := runTopo("", "generate", guest, "--pair", "0=mlx5_0")
	require.NoError(t, err)
	saved := "\ufeff" + strings.NewReplacer("\n", "\r\n", "  ", "\t", "ffff:ff", "FFFF:FF").Replace(clean)

	output, _, err := runTopo(saved, "check", guest, "--json", "-")
	require.EqualError(t, err, "- has errors")
	assert.Contains(t, output, `"code": "bom"`)

	output, notes, err := runTopo(saved, "check", guest, "--fix", "-")
	require.NoError(t, err)
	assert.Equal(t, clean, output)
	assert.Equal(t, 3, strings.Count(notes, "repaired: "))

	elsewhere := strings.ReplaceAll(clean, "00:11.0", "3b:00.0")
	_, notes, err = runTopo(elsewhere, "check", guest, "--fix", "-")
	require.Error(t, err)
	assert.Contains(t, notes, "error: not on this machine")
	_, _, err = runTopo(elsewhere, "check", "--no-machine", "-")
	require.NoError(t, err)
}

func TestTopoShowsTheFileThatNCCLWouldLoad(t *testing.T) {
	t.Setenv("NCCL_TOPO_FILE", filepath.Join(t.TempDir(), "gone.xml"))
	output, _, err := runTopo("", "show")
	require.NoError(t, err)
	assert.Contains(t, output, "gone.xml: no such file or directory; NCCL would carry on")
}

func TestTopoRefusesBadCommandLines(t *testing.T) {
	for want, arguments := range map[string][]string{
		"is not a PCIe link":      {"generate", "--link", "fast"},
		"--guest goes with --vm":  {"generate", "--guest", "."},
		"--vm: open nowhere":      {"generate", "--vm", "nowhere"},
		"--sysroot: stat nowhere": {"show", "--sysroot", "nowhere"},
		`unknown command "draw"`:  {"draw"},
	} {
		output, _, err := runTopo("", arguments...)
		require.ErrorContains(t, err, want)
		assert.Empty(t, output)
	}
}

func TestEveryTopoCommandHasAnExample(t *testing.T) {
	for _, cmd := range newTopoCommand().Commands() {
		assert.Contains(t, cmd.Example, "weft "+cmd.CommandPath())
	}
}

func TestTopoFindingsKeepTheirJSON(t *testing.T) {
	output, _, err := runTopo(`<system version="2"/>`, "check", topoGuest(t), "--json", "-")
	require.Error(t, err)
	assert.JSONEq(t, `{"file": "-", "library": "NCCL", "ok": false, "findings": [
		{"severity": "warning", "code": "unlisted", "repaired": false, "cure": "add those that jobs use",
		 "problem": "not in the file, so NCCL places them by sysfs: 0000:00:10.0, mlx5_0 (0000:00:11.0)"},
		{"severity": "error", "code": "version", "line": 1, "repaired": true, "cure": "weft topo check --fix repairs this",
		 "problem": "the version is \"2\", and NCCL takes only 1 (NCCL's is 1, RCCL's 2)"}]}`, output)

	output, _, err = runTopo(`<system version="1"/>`, "check", "--no-machine", "--json", "-")
	require.NoError(t, err)
	assert.JSONEq(t, `{"file": "-", "library": "NCCL", "ok": true, "findings": []}`, output)
}

func TestAHypervisorsSnapshotIsEnoughToGenerate(t *testing.T) {
	const proxmox, libvirt = "/etc/pve/qemu-server/100.conf", "/etc/libvirt/qemu/trainer.xml"
	hostDevice := func(bus, slot string) string {
		return `<hostdev type="pci"><source><address bus="` + bus + `" slot="0"/></source><address type="pci" bus="0" slot="` + slot + `"/></hostdev>`
	}
	bridges, slot := topotest.Switch(topotest.Bridge, 0x10, 2)
	host := string(systree.Build(t, topotest.Host("ff"), bridges, topotest.GPU.At(slot(0)), topotest.ConnectX.At(slot(1)), systree.Files{
		"/proc/sys/kernel/hostname": "pve1", "/etc/pve/mapping/pci.cfg": "gpus\n\tmap node=pve1,path=0000:13:00.0\n",
		"/etc/pve/qemu-server":                     systree.Link("nodes/pve1/qemu-server"),
		"/etc/pve/nodes/pve1/qemu-server/100.conf": "machine: q35\ncores: 4\ncipassword: hunter2\nargs: -spice password=hunter2\nhostpci0: mapping=gpus,pcie=1\nhostpci1: 14:00\n",
		libvirt: `<domain><vcpu>4</vcpu><devices><graphics passwd="hunter2"/>` + hostDevice("0x13", "0x10") + hostDevice("0x14", "0x11") + `</devices></domain>`,
	}))
	archive := filepath.Join(t.TempDir(), "pve1.tar.gz")
	_, err := runInProcess("doctor", "--sysroot", host, "--save", archive)
	require.NoError(t, err)
	for _, configuration := range []string{proxmox, libvirt} {
		there, notesThere, err := runTopo("", "generate", "--sysroot", host, "--vm", host+configuration)
		require.NoError(t, err)
		here, notes, err := runTopo("", "generate", "--sysroot", archive, "--vm", configuration)
		require.NoError(t, err)
		assert.Equal(t, notesThere+there, notes+here)
	}
	everything, err := exec.Command("tar", "-xOf", archive).Output()
	require.NoError(t, err)
	assert.NotContains(t, string(everything), "hunter2")
}

func TestTopoTakesAMDsGPUsForRCCL(t *testing.T) {
	bridges, slot := topotest.Switch(topotest.Bridge, 0x10, 2)
	host := systree.Build(t, topotest.Host("ff"), bridges, topotest.AMDGPU.At(slot(0)), topotest.ConnectX.At(slot(1)))
	guest := "--sysroot=" + string(systree.Build(t, topotest.Guest("ff"),
		topotest.AMDGPU.At("pci0000:00/0000:00:10.0"), topotest.ConnectX.At("pci0000:00/0000:00:11.0", "mlx5_0")))
	for _, source := range [][]string{{"--sysroot", string(host), "--vm", "-"}, {guest, "--pair", "0=mlx5_0"}} {
		text, _, err := runTopo("hostpci0: 13:00\nhostpci1: 14:00\n", append([]string{"generate"}, source...)...)
		require.NoError(t, err)
		assert.Contains(t, text, `<system version="2">`)

		repaired, _, err := runTopo(strings.Replace(text, `version="2"`, `version="1"`, 1), "check", guest, "--fix", "-")
		require.NoError(t, err)
		assert.Equal(t, text, repaired)
	}
	output, _, err := runTopo(`<system version="1"/>`, "check", guest, "--rccl=false", "-")
	require.NoError(t, err)
	assert.Contains(t, output, "NCCL can use it")
}
