package sysroot_test

import (
	"io/fs"
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot"
	"weft/internal/host/sysroot/systree"
)

func TestLinksStayInsideASavedTree(t *testing.T) {
	root := systree.Build(t, systree.Files{
		"/proc/version": "saved\n",
		"/a/absolute":   systree.Link("/proc"),
		"/a/relative":   systree.Link("../proc/version"),
		"/a/far":        systree.Link("../../../../../../../../proc/version"),
		"/a/live":       systree.Link("/proc/self/status"),
		"/a/loop":       systree.Link("loop"),
	})
	for _, path := range []string{"/a/absolute/version", "/a/relative", "/a/far", "/a/absolute/../proc/version"} {
		assert.Equal(t, "saved", root.Text(path), path)
	}
	assert.Equal(t, []string{"version"}, root.List("/a/absolute"))
	assert.True(t, sysroot.Live.Exists("/proc/self/status"))

	_, err := root.Open("/a/live")
	require.ErrorIs(t, err, fs.ErrNotExist)
	_, err = root.Resolve("/a/loop")
	require.ErrorIs(t, err, unix.ELOOP)
}

func TestTextsGivesWhatTextDoes(t *testing.T) {
	long := strings.Repeat("x", 5000)
	root := systree.Build(t, systree.Files{
		"/proc/version":  "saved\n",
		"/a/short":       " short\r\n",
		"/a/long":        long,
		"/a/link":        systree.Link("/proc/version"),
		"/a/live":        systree.Link("/proc/self/comm"),
		"/a/folder/file": "hidden",
	})
	want := map[string]string{"short": "short", "long": long, "link": "saved", "live": "", "folder": ""}
	assert.Equal(t, want, maps.Collect(root.Texts("/a")))
	assert.Empty(t, maps.Collect(root.Texts("/absent")))
}

func TestPCIPathIsTheHostsOwnAndEndsInABusID(t *testing.T) {
	root := systree.Build(t, systree.Files{
		"/sys/devices/pci0000:00/0000:00:03.0/virtio0/vendor": "",
		"/sys/devices/virtual/lo/mtu":                         "",
		"/sys/eth0":                                           systree.Link("devices/pci0000:00/0000:00:03.0/virtio0"),
	})
	assert.Equal(t, "/sys/devices/pci0000:00/0000:00:03.0", root.PCIPath("/sys/eth0"))
	assert.Empty(t, root.PCIPath("/sys/devices/virtual/lo"))
	assert.Empty(t, root.PCIPath("/sys/absent"))
}

func TestASavedTreeMayHoldPipesAndHugeFiles(t *testing.T) {
	root := systree.Build(t, systree.Files{"/sys/gids/0": "fe80::1", "/sys/huge": strings.Repeat("1", 1<<17)})
	require.NoError(t, unix.Mkfifo(string(root)+"/sys/gids/1", 0o600))
	assert.Equal(t, map[string]string{"0": "fe80::1", "1": ""}, maps.Collect(root.Texts("/sys/gids")))
	assert.Empty(t, root.List("/sys/gids/1"))
	assert.Empty(t, root.Text("/sys/huge"))
	_, err := root.ReadFile("/sys/gids/1", sysroot.MaxFile)
	require.EqualError(t, err, "read /sys/gids/1: it is a pipe, not a regular file")
}
