package counters

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/host/sysroot/systree"
)

func TestEachKindOfRailFindsItsCounters(t *testing.T) {
	const first, second, efa = rdmaClass + "mlx5_0/ports/1/", rdmaClass + "mlx5_0/ports/2/", rdmaClass + "rdmap16s27/ports/1/"
	root := systree.Build(t, systree.Files{
		netClass + "eth0/statistics/rx_errors": "3\n", netClass + "eth0/statistics/tx_errors": "0\n", netClass + "eth0/statistics/rx_dropped": "99\n",
		netClass + "eth0/mtu": "9000", netClass + "hsn0/carrier_down_count": "2", "/sys/class/cxi/cxi0/device/net/hsn0/mtu": "9000",

		first + "link_layer": "Ethernet", first + "gid_attrs/ndevs/0": "eth0", first + "gids/0": "fe80:0000:0000:0000:0000:0000:0000:0001",
		first + "counters/port_xmit_packets": "1000", first + "hw_counters/tx_pkts": "1000", first + "counters/symbol_error": "N/A (no PMA)",
		first + "hw_counters/packet_seq_err": "5", first + "hw_counters/local_ack_timeout_err": "2",
		second + "link_layer": "InfiniBand", second + "counters/symbol_error": "7",
		efa + "hw_counters/tx_pkts": "50", efa + "hw_counters/retrans_pkts": "1",
	})
	for rail, want := range map[string]Counts{
		"eth0":           {Errors: map[string]uint64{"rx_errors": 3}},
		"mlx5_0:1":       {Errors: map[string]uint64{"rx_errors": 3}, Packets: 1000, Retransmits: 7},
		"mlx5_0:2":       {Errors: map[string]uint64{"symbol_error": 7}},
		"mlx5_0":         {Errors: map[string]uint64{"rx_errors": 3, "symbol_error": 7}, Packets: 1000, Retransmits: 7},
		"rdmap16s27-rdm": {Packets: 50, Retransmits: 1},
		"cxi0":           {Errors: map[string]uint64{"carrier_down_count": 2}},
		"absent":         {},
	} {
		assert.Equal(t, want, Find(root, rail).Read(), rail)
	}
}

func TestAClearedCounterAddsNothing(t *testing.T) {
	earlier := Counts{Errors: map[string]uint64{"symbol_error": 9, "rx_errors": 1}, Packets: 10, Retransmits: 4}
	since := Counts{Errors: map[string]uint64{"symbol_error": 2, "rx_errors": 4, "link_downed": 1}, Packets: 30}.Since(earlier)
	assert.Equal(t, Counts{Errors: map[string]uint64{"rx_errors": 3, "link_downed": 1}, Packets: 20}, since)
	assert.EqualValues(t, 4, since.TotalErrors())
}
