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
	"weft/internal/tool/topo/vm"
)

// twoSockets has GPU 13:00.0 and NIC 14:00.0 on one switch and node, and 93:00.0 and 94:00.0 on the other.
func twoSockets() []systree.Files {
	layers := []systree.Files{topotest.Host("0f", "f0"), topotest.Disk.At("pci0000:00/0000:00:05.0"), {
		"/proc/sys/kernel/hostname": "pve", "/etc/pve/mapping/pci.cfg": "gpus\n\tmap node=pve,path=13:00.0\n\tmap node=pve,path=93:00.0",
	}}
	for node, bus := range []int{0x10, 0x90} {
		bridges, slot := topotest.Switch(topotest.Bridge.On(node), bus, 2)
		layers = append(layers, bridges, topotest.GPU.On(node).At(slot(0)), topotest.ConnectX.On(node).At(slot(1)))
	}
	return layers
}

// crossed gives the guest its NICs in the other order than its GPUs.
const crossed = `machine: q35
cores: 48
sockets: 2
hostpci0: 13:00,pcie=1
hostpci1: 93:00,pcie=1
hostpci2: 94:00,pcie=1
hostpci3: 14:00,pcie=1
`

const boundInReverse = "numa: 1\nnuma0: cpus=0-47,hostnodes=1\nnuma1: cpus=48-95,hostnodes=0\n"

const lowCPUs, highCPUs = "00000000,0000ffff,ffffffff", "ffffffff,ffff0000,00000000"

// q35Guest has two GPUs and two NICs on the four root ports, from a bus on.
func q35Guest(t *testing.T, firstBus int, masks ...string) *topotool.Machine {
	t.Helper()
	layers := []systree.Files{topotest.Guest(masks...)}
	for i := range 4 {
		port := fmt.Sprintf("pci0000:00/0000:00:1c.%d", i)
		place := fmt.Sprintf("%s/0000:%02x:00.0", port, firstBus+i)
		device := topotest.GPU.At(place)
		if i >= 2 {
			device = topotest.ConnectX.At(place, fmt.Sprint("mlx5_", i-2))
		}
		layers = append(layers, topotest.Emulated.At(port), device)
	}
	return read(t, layers...)
}

func onHypervisor(t *testing.T, host []systree.Files, text string, guest *topotool.Machine, options generate.Options) (generate.Result, error) {
	t.Helper()
	root := systree.Build(t, host...)
	config, err := vm.Parse([]byte(text), root, topotool.ReadMachine(root))
	require.NoError(t, err)
	return generate.OnHypervisor(topotool.ReadMachine(root), config, guest, options)
}

func TestFlatGuestGetsTheHostsPairs(t *testing.T) {
	result, err := onHypervisor(t, twoSockets(), crossed+"hostpci7: 00:05.0", nil, forNCCL)
	require.NoError(t, err)
	assert.Equal(t, "0:[01:00.0 04:00.0] 1:[02:00.0 03:00.0]", outline(result.File))

	guest := q35Guest(t, 1, "ffffffff,ffffffff,ffffffff")
	assert.Equal(t, topo.PHB, guest.View(nil).Distance("0000:01:00.0", "0000:04:00.0"))
	view := load(t, result, guest)
	assert.Equal(t, topo.PIX, view.Distance("0000:01:00.0", "0000:04:00.0"))
	assert.Equal(t, topo.SYS, view.Distance("0000:01:00.0", "0000:03:00.0"))
	assert.Empty(t, topotool.CheckTree(guest, view))
	assert.Contains(t, topo.Format(result.File), "not bound to the hypervisor's")
	assert.Equal(t, guest.AllCPUs(), result.File.Children[1].Get("affinity"))
}

func TestAffinityIsTheGuestsOwn(t *testing.T) {
	guest := q35Guest(t, 1, lowCPUs, highCPUs)
	seen, err := onHypervisor(t, twoSockets(), crossed+boundInReverse, guest, forNCCL)
	require.NoError(t, err)
	assert.Equal(t, "1:[01:00.0 04:00.0] 0:[02:00.0 03:00.0]", outline(seen.File))
	assert.Equal(t, []string{highCPUs, lowCPUs}, []string{seen.File.Children[0].Get("affinity"), seen.File.Children[1].Get("affinity")})

	unseen, err := onHypervisor(t, twoSockets(), crossed+boundInReverse, nil, forNCCL)
	require.NoError(t, err)
	assert.NotContains(t, topo.Format(unseen.File), "affinity", "NCCL reads the guest's cpumap")
	load(t, unseen, guest)

	paired, err := generate.FromPairs(guest, "0=mlx5_1@0,1=mlx5_0@1", forNCCL)
	require.NoError(t, err)
	assert.Equal(t, []string{lowCPUs, highCPUs}, []string{paired.File.Children[0].Get("affinity"), paired.File.Children[1].Get("affinity")})
}

func TestOneNodeAndNoSwitchNeedsNoFile(t *testing.T) {
	host := []systree.Files{topotest.Host("ff"), topotest.GPU.At("pci0000:00/0000:00:01.0"), topotest.ConnectX.At("pci0000:00/0000:00:02.0")}
	result, err := onHypervisor(t, host, "hostpci0: 00:01.0\nhostpci1: 00:02.0", nil, forNCCL)
	require.NoError(t, err)
	assert.Empty(t, result.File.Children)
	assert.Contains(t, result.Notes[0], "No topology file is needed")
	assert.Empty(t, result.File.Children)
}

func TestASnapshotSettlesWhatCannotBeDerived(t *testing.T) {
	const shifted = crossed + "args: -device pcie-root-port,addr=5\n"
	_, err := onHypervisor(t, twoSockets(), shifted, nil, forNCCL)
	require.ErrorContains(t, err, "cannot derive the guest's address of hostpci0 (0000:13:00.0): args adds PCI bridges")

	result, err := onHypervisor(t, twoSockets(), shifted, q35Guest(t, 2, "ff"), forNCCL)
	require.NoError(t, err)
	assert.Equal(t, "0:[02:00.0 05:00.0] 1:[03:00.0 04:00.0]", outline(result.File))

	_, err = onHypervisor(t, twoSockets(), shifted, read(t, topotest.Guest("ff")), forNCCL)
	require.ErrorContains(t, err, "the snapshot has no gpu where the configuration puts hostpci0")
}

func TestOrderOfLikeDevicesIsAGuess(t *testing.T) {
	unplaced := func(buses ...int) string {
		text := "<domain><devices>"
		for _, bus := range buses {
			text += fmt.Sprintf("<hostdev type='pci'><source><address bus='%d'/></source></hostdev>", bus)
		}
		return text + "</devices></domain>"
	}
	all, guest := unplaced(0x13, 0x14, 0x93, 0x94), q35Guest(t, 1, "ff")
	_, err := onHypervisor(t, twoSockets(), all, guest, forNCCL)
	require.ErrorContains(t, err, "nothing shows which of the guest's 0000:01:00.0, 0000:02:00.0")
	result, err := onHypervisor(t, twoSockets(), all, guest, generate.Options{Library: topotool.NCCL, Guess: true})
	require.NoError(t, err)
	assert.Contains(t, topo.Format(result.File), "<!-- GUESS")

	single := read(t, topotest.Guest("ff"), topotest.ConnectX.At("pci0000:00/0000:00:07.0", "mlx5_0"), topotest.GPU.At("pci0000:00/0000:00:08.0"))
	result, err = onHypervisor(t, twoSockets(), unplaced(0x93, 0x94), single, forNCCL)
	require.NoError(t, err)
	assert.Equal(t, "0:[00:08.0 00:07.0]", outline(result.File))
	assert.NotContains(t, topo.Format(result.File), "GUESS")
}

func TestHypervisorRefusals(t *testing.T) {
	for text, want := range map[string]string{
		"hostpci0: 55:00":                  "hostpci0 (0000:55:00.0) is not on this machine",
		"hostpci0: 13:00\nhostpci1: 13:00": "passed through twice",
		"hostpci0: 14:00":                  "no NVIDIA or AMD GPU",
		"hostpci0: mapping=gpus":           "Proxmox picks one as the VM starts",
	} {
		_, err := onHypervisor(t, twoSockets(), text, nil, forNCCL)
		require.ErrorContains(t, err, want)
	}
}
