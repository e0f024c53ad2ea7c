package rdma

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/sysroot/systree"
)

const bus = "/sys/devices/pci0000:00/"

// nic is a device with one active RoCE port, laid out as the kernel does.
type nic struct {
	name, busID, netdev string
	guid                int
}

func (n nic) dir() string { return bus + n.busID + "/infiniband/" + n.name }

// with sets attributes, by path below the device's directory.
func (n nic) with(attributes systree.Files) systree.Files {
	files := systree.Files{}
	for path, content := range attributes {
		files[n.dir()+"/"+path] = content + "\n"
	}
	return files
}

func (n nic) files() systree.Files {
	files := n.with(systree.Files{
		"node_guid": fmt.Sprintf("b8ce:f603:0000:%04x", n.guid+1), "sys_image_guid": fmt.Sprintf("b8ce:f603:0000:%04x", n.guid),
		"node_type": "1: CA", "ports/1/state": "4: ACTIVE", "ports/1/link_layer": "Ethernet",
		"ports/1/rate": "400 Gb/sec (4X NDR)", "ports/1/lid": "0x0",
	})
	maps.Copy(files, systree.Files{
		classDir + "/" + n.name:                          systree.Link("../.." + strings.TrimPrefix(n.dir(), "/sys")),
		n.dir() + "/device":                              systree.Link("../.."),
		bus + n.busID + "/vendor":                        "0x15b3\n",
		bus + n.busID + "/class":                         "0x020000\n",
		bus + n.busID + "/driver":                        systree.Link("../../../bus/pci/drivers/mlx5_core"),
		bus + n.busID + "/net/" + n.netdev + "/dev_port": "0\n",
		"/sys/bus/pci/drivers/mlx5_core/uevent":          "",
		"/sys/class/net/" + n.netdev + "/mtu":            "4200\n",
	})
	return files
}

// gids writes a table. An entry is "address version [netdev]", or empty for a
// hole, which has no attributes to read.
func (n nic) gids(entries ...string) systree.Files {
	files := systree.Files{}
	for i, entry := range entries {
		fields := append(strings.Fields(entry), n.netdev)
		addr := netip.IPv6Unspecified()
		if entry != "" {
			addr = netip.AddrFrom16(netip.MustParseAddr(fields[0]).As16())
			files[fmt.Sprint("ports/1/gid_attrs/types/", i)] = map[string]string{"v1": "IB/RoCE v1", "v2": "RoCE v2"}[fields[1]]
			files[fmt.Sprint("ports/1/gid_attrs/ndevs/", i)] = fields[2]
		}
		files[fmt.Sprint("ports/1/gids/", i)] = addr.StringExpanded()
	}
	return n.with(files)
}

func addressed(nics ...nic) systree.Files {
	files := systree.Files{}
	for i, n := range nics {
		maps.Copy(files, n.files())
		maps.Copy(files, n.gids("fe80::1 v2", fmt.Sprintf("10.0.%d.5 v2", i)))
	}
	return files
}

func settings(t *testing.T, assignments ...string) (config.IB, []advice.Notice) {
	t.Helper()
	env := config.NewEnvironment(assignments)
	s, warnings, err := config.Load(env.Lookup)
	require.NoError(t, err)
	return s.IB, warnings
}

// choose goes from the environment to the ports, with the warnings of both steps.
func choose(t *testing.T, layers []systree.Files, assignments ...string) (Selection, error) {
	t.Helper()
	root := systree.Build(t, layers...)
	s, warnings := settings(t, assignments...)
	selection, err := Choose(root, ListDevices(root), s)
	selection.Warnings = append(warnings, selection.Warnings...)
	return selection, err
}

func (s Selection) names() string {
	var names []string
	for _, choice := range s.Chosen {
		names = append(names, choice.Identity.Name)
	}
	return strings.Join(names, " ")
}
