package command

import (
	"fmt"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
	"weft/internal/tool/topo/vm"
	"weft/test/internal/harness"
)

const listNICs = `modprobe virtio_net && for nic in /sys/class/net/eth*; do cd -P $nic/device/.. && read mac <$nic/address && echo $mac $PWD; done`

// place is where a guest has a device.
type place struct {
	id    topo.BusID
	route vm.Route
}

// boot starts a q35 guest with the devices in a file, and returns its NICs by
// the host's address that their MACs stand for.
func boot(t *testing.T, devices string) map[topo.BusID]place {
	t.Helper()
	list, err := os.ReadFile(devices)
	require.NoError(t, err)
	arguments := []string{"--rails", "0", "--memory", "512", "--timeout", "180", "--qemu", "-machine", "--qemu", "q35"}
	for line := range strings.Lines(string(list)) {
		device := strings.TrimSpace(line)
		if strings.HasPrefix(device, "virtio-net") {
			device += ",romfile=,disable-legacy=on" // no boot ROM, and no I/O ports to run out of
		}
		if device[0] != '#' {
			arguments = append(arguments, "--qemu", "-device", "--qemu", device)
		}
	}
	guest := exec.Command(harness.Path(t, "scripts/rxe-vm"), append(arguments, "--", "sh", "-c", listNICs)...)
	var stderr strings.Builder
	guest.Dir, guest.Stderr = t.TempDir(), &stderr
	output, err := guest.Output()
	require.NoError(t, err, stderr.String())

	seen := map[topo.BusID]place{}
	for line := range strings.Lines(string(output)) {
		var bus, function int
		var dir string
		_, err := fmt.Sscanf(line, "52:54:00:00:%x:%x %s", &bus, &function, &dir)
		require.NoError(t, err, line)
		seen[topo.NewBusID(0, bus, 0, function)] = place{topo.BusID(path.Base(dir)), vm.RouteOf(&topo.Device{Path: dir})}
	}
	return seen
}

func TestTopoDerivesTheAddressesOfABootedGuest(t *testing.T) {
	for _, name := range []string{"proxmox.conf", "libvirt.xml"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			data, err := topo.ReadFile("testdata/" + name)
			require.NoError(t, err)
			root := systree.Build(t)
			config, err := vm.Parse(data, root, topotool.ReadMachine(root))
			require.NoError(t, err)
			derived := map[topo.BusID]place{}
			for _, passed := range config.Passed {
				derived[passed.Host] = place{passed.Guest, passed.Route}
			}
			seen := boot(t, "testdata/"+strings.TrimSuffix(name, path.Ext(name))+".devices")
			t.Log(seen)
			assert.Equal(t, seen, derived)
		})
	}
}
