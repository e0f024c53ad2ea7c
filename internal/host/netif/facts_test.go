//go:build slow

package netif

import (
	"net/netip"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/wire"
)

func shell(t *testing.T, script string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "sh", "-ec", script).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestFactsComeFromThisNamespace(t *testing.T) {
	inOwnNetwork(t, func() {
		shell(t, `ip link set lo up
			for n in 0 1 2; do ip link add eth$n mtu 4000 type veth peer name far$n; ip link set far$n up; ip link set eth$n up; done
			ip address add 10.0.0.1/24 dev eth0; ip address add 10.1.0.1/24 dev eth1; ip address add 10.1.0.2/24 dev eth2
			ip address add fd00::1/64 dev eth1 nodad; ip address add fd00::2/64 dev eth2 nodad
			ip route add default via 10.0.0.254; ip route add default via 10.1.0.254 dev eth1 metric 100; ip route add blackhole 10.7.0.0/16
			tc qdisc add dev eth0 root tbf rate 50mbit burst 128k latency 20ms
			tc qdisc add dev eth2 root tbf rate 100gbit burst 128k latency 20ms`)
		ip, prefix := netip.MustParseAddr, netip.MustParsePrefix
		assert.Equal(t, wire.Attachment{Address: prefix("10.0.0.1/24"), SpeedMbps: 50, MTU: 4000, DefaultRoute: true}, Attachment("eth0", ip("10.0.0.1")))
		assert.Equal(t, wire.Attachment{Address: prefix("fd00::1/64"), SpeedMbps: 10_000, MTU: 4000}, Attachment("eth1", ip("fd00::1")))
		assert.Equal(t, 10_000, Attachment("eth2", ip("10.1.0.2")).SpeedMbps)
		assert.Zero(t, Attachment("absent", netip.Addr{}))

		for peer, want := range map[string]Egress{
			"10.1.0.9": {},
			"10.9.0.9": {By: "eth0", SpeedMbps: 50, DefaultRoute: true},
			"10.0.0.1": {Local: true},
			"10.7.0.9": {Unreachable: true},
		} {
			assert.Equal(t, want, EgressOf("eth2", ip("10.1.0.2"), ip(peer)), peer)
		}
		for peer, want := range map[string]Egress{"fd00::9": {}, "fe80::9": {}, "fd00::1": {Local: true}, "fd01::9": {Unreachable: true}} {
			assert.Equal(t, want, EgressOf("eth2", ip("fd00::2"), ip(peer)), peer)
		}
		assert.True(t, currentView().holds(plain(ip("::ffff:10.1.0.2"))))
		assert.False(t, currentView().holds(plain(ip("10.1.0.9"))))
	})
}
