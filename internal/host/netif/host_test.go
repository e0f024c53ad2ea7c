package netif

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/host/sysroot"
)

func TestChooseFindsLoopbackOnThisHost(t *testing.T) {
	filter, _, err := config.ParseNameFilter("=lo")
	require.NoError(t, err)
	chosen, warnings, err := Choose(config.Settings{Interfaces: filter})
	require.NoError(t, err)
	assert.Empty(t, warnings)
	assert.Equal(t, []Interface{{Name: "lo", Index: 1, Addr: netip.MustParseAddr("127.0.0.1"), Loopback: true}}, chosen)
}

func TestSpeedAndPCIPathFromSysfs(t *testing.T) {
	root := t.TempDir()
	for _, c := range []struct {
		name, device, speed, wantPath string
		wantSpeed                     int
	}{
		{"mlx", "pci0000:00/0000:00:01.0/0000:3b:00.1", "100000\n", "pci0000:00/0000:00:01.0/0000:3b:00.1", 100000},
		{"virtio", "pci0000:00/0000:00:03.0/virtio0", "-1\n", "pci0000:00/0000:00:03.0", 0},
		{"platform", "platform/ethernet", "", "", 0},
	} {
		class, device := filepath.Join(root, "sys/class/net", c.name), filepath.Join(root, "sys", c.device)
		require.NoError(t, os.MkdirAll(class, 0o700))
		require.NoError(t, os.MkdirAll(device, 0o700))
		require.NoError(t, os.Symlink("/sys/"+c.device, filepath.Join(class, "device")))
		require.NoError(t, os.WriteFile(filepath.Join(class, "speed"), []byte(c.speed), 0o600))
		if c.wantPath != "" {
			c.wantPath = "/sys/" + c.wantPath
		}
		nic := Interface{Name: c.name}
		nic.Describe(sysroot.Root(root))
		assert.Equal(t, Interface{Name: c.name, PCIPath: c.wantPath, SpeedMbps: c.wantSpeed}, nic)
	}
}
