package netif

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/host/sysroot/systree"
)

func TestHowEth1FaresBesideEth0(t *testing.T) {
	const conf, eth0, eth1 = "/proc/sys/net/ipv4/conf/", 2, 3
	for name, c := range map[string]struct {
		own, other, sysctls string
		otherIsDown         bool
		routedBy            int
		want                Sharing
	}{
		"a subnet of its own":        {"10.1.0.1/24", "10.2.0.1/24", "", false, eth1, Apart},
		"a lone address beside it":   {"10.1.0.1/24", "10.1.0.3/32", "", false, eth1, Apart},
		"a shared subnet":            {"10.1.0.1/24", "10.1.0.3/24", "", false, eth0, Mixed},
		"within another's":           {"10.1.0.1/24", "10.9.0.3/8", "", false, eth1, Mixed},
		"eth0 has lost its link":     {"10.1.0.1/24", "10.1.0.3/24", "", true, eth0, Stranded},
		"with arp_ignore":            {"10.1.0.1/24", "10.1.0.3/24", "all/arp_ignore=1", false, eth0, Mixed},
		"and with arp_announce":      {"10.1.0.1/24", "10.1.0.3/24", "all/arp_ignore=1 all/arp_announce=2", false, eth0, Bindable},
		"with both on the other NIC": {"10.1.0.1/24", "10.1.0.3/24", "eth0/arp_ignore=2 eth0/arp_announce=2", false, eth0, Bindable},
		"with a mode that is no use": {"10.1.0.1/24", "10.1.0.3/24", "all/arp_ignore=3 all/arp_announce=2", false, eth0, Mixed},
		"with a strict rp_filter":    {"10.1.0.1/24", "10.1.0.3/24", "all/arp_ignore=1 all/arp_announce=2 eth1/rp_filter=1", false, eth0, Mixed},
		"and with a routing rule":    {"10.1.0.1/24", "10.1.0.3/24", "all/arp_ignore=1 all/arp_announce=2 eth1/rp_filter=1", false, eth1, Apart},
		"on IPv6":                    {"fd00::1/64", "fd00::3/64", "", false, eth0, Bindable},
	} {
		files := systree.Files{}
		for setting := range strings.FieldsSeq(c.sysctls) {
			key, value, _ := strings.Cut(setting, "=")
			files[conf+key] = value + "\n"
		}
		v := &view{root: systree.Build(t, files), links: machine(link("eth0", c.other), link("eth1", c.own))}
		v.links[1].Running = !c.otherIsDown
		own := netip.MustParsePrefix(c.own).Addr()
		v.routes.known = map[[2]netip.Addr]route{{own, own.Next()}: {link: c.routedBy}}
		assert.Equal(t, c.want, v.sharing(v.links[2].with(own)), name)
	}
}

func TestTheWaysToAPeerComeBestFirst(t *testing.T) {
	peer := Ports{Plain: netip.MustParseAddrPort("10.0.0.2:1"), Bound: 2, LinkLocal: netip.MustParseAddrPort("[fe80::2]:6")}
	// Each is the peer's port, after "b" if this end is bound, and after "," if it waits.
	for sharing, want := range map[[2]Sharing]string{
		{Mixed, Mixed}:       " 6, 1, b1 2 b2",
		{Stranded, Mixed}:    " 6, b1, 1 b2 2",
		{Apart, Stranded}:    " 6, 2, 1",
		{Bindable, Bindable}: " b2, 6, 2 b1 1",
	} {
		peer.Sharing = sharing[1]
		var got strings.Builder
		for _, way := range arrange(Way{To: peer.Plain}, []Way{{To: peer.LinkLocal}}, sharing[0], peer) {
			fmt.Fprint(&got, map[bool]string{true: ","}[way.Delay > 0], " ", map[bool]string{true: "b"}[way.Bound], way.To.Port())
		}
		assert.Equal(t, want, got.String(), sharing)
	}
}
