package netif

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/host/sysroot/systree"
)

func TestASocketIsNotBoundWherePacketsMayComeByAnotherNIC(t *testing.T) {
	const conf = "/proc/sys/net/ipv4/conf/"
	arp := func(scope, ignore string) systree.Files {
		return systree.Files{conf + scope + "/arp_ignore": ignore + "\n", conf + scope + "/arp_announce": "2\n"}
	}
	for name, c := range map[string]struct {
		own, other string
		files      systree.Files
		members    []int
	}{
		"a subnet of its own":        {"10.1.0.1/24", "10.2.0.1/24", nil, nil},
		"its own, with strict ARP":   {"10.1.0.1/24", "10.2.0.1/24", arp("all", "1"), []int{2}},
		"a shared subnet":            {"10.1.0.1/24", "10.1.0.3/24", nil, nil},
		"within another's":           {"10.1.0.1/24", "10.9.0.3/8", nil, nil},
		"shared, with arp_ignore":    {"10.1.0.1/24", "10.1.0.3/24", systree.Files{conf + "all/arp_ignore": "1\n"}, nil},
		"and with arp_announce":      {"10.1.0.1/24", "10.1.0.3/24", arp("all", "1"), []int{2, 3}},
		"with both on the other NIC": {"10.1.0.1/24", "10.1.0.3/24", arp("eth1", "2"), []int{2, 3}},
		"with a mode that is no use": {"10.1.0.1/24", "10.1.0.3/24", arp("all", "3"), nil},
		"shared, on IPv6":            {"fd00::1/64", "fd00::3/64", nil, []int{2, 3}},
	} {
		own := netip.MustParsePrefix(c.own)
		links := []Link{{Name: "eth0", Index: 2, Addrs: []netip.Prefix{own}}, {Name: "eth1", Index: 3, Addrs: []netip.Prefix{netip.MustParsePrefix(c.other)}}}
		binder := newBinder(systree.Build(t, c.files), links, Interface{Name: "eth0", Index: 2, Addr: own.Addr()})
		assert.Equal(t, c.members, binder.members, name)
	}
}

func TestThisHostIsNoNeighbour(t *testing.T) {
	here := netip.MustParseAddr("127.0.0.1")
	assert.False(t, findRoute(here, here).isDirect())
}
