//go:build slow

package netif

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRoCETakesOnlyTheRoutesOfItsOwnNIC(t *testing.T) {
	inOwnNetwork(t, func() {
		shell(t, `ip link set lo up
			for n in 0 1 2; do ip link add eth$n type veth peer name far$n; ip link set far$n up; ip link set eth$n up
				ip address add 10.$n.0.1/24 dev eth$n; ip address add fd0$n::1/64 dev eth$n nodad; done
			ip route add default via 10.0.0.254; ip route add default via fd00::fe
			ip route add 10.8.0.0/16 via 10.1.0.254 metric 1; ip route add 10.8.0.0/16 via 10.2.0.254 metric 2
			ip route add fd08::/64 via fd02::fe table 2; ip -6 rule add from fd02::1 table 2`)
		ip, unreachable := netip.MustParseAddr, Egress{Unreachable: true}
		for peer, want := range map[string]Egress{"10.2.0.9": {}, "10.8.0.9": {}, "10.1.0.9": unreachable, "10.9.0.9": unreachable, "10.1.0.1": {Local: true}, "fd02::9": unreachable} {
			assert.Equal(t, want, RoCEEgress("eth2", ip("10.2.0.1"), ip(peer)), peer)
		}
		for peer, want := range map[string]Egress{"fd02::9": {}, "fd08::9": {}, "fd09::9": unreachable} {
			assert.Equal(t, want, RoCEEgress("eth2", ip("fd02::1"), ip(peer)), peer)
		}
		assert.Zero(t, RoCEEgress("elsewhere", ip("10.5.0.1"), ip("10.9.0.9")))
		assert.Zero(t, RoCEAttachment("elsewhere", ip("10.5.0.1")))
	})
}
