package rdma

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
)

func TestListDevicesReadsADevice(t *testing.T) {
	assert.Equal(t, []Device{{
		Name: "mlx5_0", NodeGUID: 0xb8cef60300000011, SystemGUID: 0xb8cef60300000010,
		PCIPath: bus + "0000:10:00.0", Driver: "mlx5_core",
		Ports: []Port{{
			Device: "mlx5_0", Number: 1, State: Active, LinkLayer: Ethernet, RateMbps: 400000, Netdev: "ens1f0np0", NetdevMTU: 4200,
		}},
	}}, ListDevices(systree.Build(t, card.files())))
}

func TestListDevicesOrdersByPCIAddressWithSoftwareDevicesLast(t *testing.T) {
	devices := ListDevices(systree.Build(t,
		addressed(nic{"mlx5_0", "10000:01:00.0", "a", 1}, nic{"mlx5_1", "c000:01:00.0", "b", 2}, nic{"mlx5_2", "0000:a0:00.0", "c", 3}),
		systree.Files{classDir + "/a_rxe/ports/1/rate": "2.5 Gb/sec (1X SDR)\n", classDir + "/a_rxe/parent": "eth0\n"}))
	assert.Equal(t, "mlx5_2, mlx5_1, mlx5_0, a_rxe", deviceNames(devices))
	assert.Equal(t, 2500, devices[3].Ports[0].RateMbps)
	assert.Equal(t, "eth0", devices[3].Ports[0].Netdev)
}

func identities(t *testing.T, layers []systree.Files, assignments ...string) (ids []Identity) {
	t.Helper()
	selection, err := choose(t, layers, assignments...)
	require.NoError(t, err)
	for _, choice := range selection.Chosen {
		ids = append(ids, choice.Identity)
	}
	return ids
}

const guid = 0xb8cef60300000000

func TestFunctionsOfACardShareAPathAndDifferInPort(t *testing.T) {
	assert.Equal(t, []Identity{{"mlx5_0", guid, 1, bus + "0000:3b:00.0"}, {"mlx5_1", guid, 2, bus + "0000:3b:00.0"}},
		identities(t, []systree.Files{addressed(nic{"mlx5_0", "0000:3b:00.0", "a", 0}, nic{"mlx5_1", "0000:3b:00.1", "b", 0})}))
}

func TestNICsOfAFlatGuestKeepTheirSlots(t *testing.T) {
	assert.Equal(t, []Identity{{"mlx5_0", guid, 1, bus + "0000:00:09.0"}, {"mlx5_1", guid + 2, 1, bus + "0000:00:11.0"}, {"mlx5_2", guid + 4, 1, bus + "0000:00:1f.4"}},
		identities(t, []systree.Files{
			addressed(nic{"mlx5_0", "0000:00:09.0", "a", 0}, nic{"mlx5_1", "0000:00:11.0", "b", 2}, nic{"mlx5_2", "0000:00:1f.4", "c", 4}),
			{bus + "0000:00:00.0/class": "0x060000", bus + "0000:00:1f.0/vendor": "0x8086", bus + "0000:00:1f.0/class": "0x060100"},
		}))
}

func TestVirtualFunctionsMergeIntoTheirCard(t *testing.T) {
	layers := []systree.Files{
		addressed(nic{"mlx5_4", "0000:3b:01.2", "a", 0}, nic{"mlx5_5", "0000:3b:02.2", "b", 2}),
		{
			bus + "0000:3b:00.0/vendor": "0x15b3",
			bus + "0000:3b:01.2/physfn": systree.Link("../0000:3b:00.0"), bus + "0000:3b:02.2/physfn": systree.Link("../0000:3b:00.0"),
		},
	}
	assert.Equal(t, []Identity{{"mlx5_4", guid, 1, bus + "0000:3b:00.0"}, {"mlx5_5", guid + 2, 2, bus + "0000:3b:00.0"}}, identities(t, layers))
	assert.Equal(t, []Identity{{"mlx5_4", guid, 1, bus + "0000:3b:01.2"}, {"mlx5_5", guid + 2, 1, bus + "0000:3b:02.2"}},
		identities(t, layers, "NCCL_IB_MERGE_VFS=0"))
}

func TestTwoPortsOfADeviceGetTwoNames(t *testing.T) {
	layers := []systree.Files{addressed(card), card.with(systree.Files{
		"ports/2/state": "4: ACTIVE", "ports/2/link_layer": "InfiniBand", "ports/2/gids/0": "fe80:0000:0000:0000:0000:0000:0000:0002",
	})}
	ids := identities(t, layers)
	assert.Equal(t, []string{"mlx5_0:1", "mlx5_0:2"}, []string{ids[0].Name, ids[1].Name})
	assert.Equal(t, []Identity{{"mlx5_0", guid + 0x10, 2, bus + card.busID}}, identities(t, layers, "NCCL_IB_HCA=mlx5_0:2"))
}
