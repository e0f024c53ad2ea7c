package control

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/internal/host/netif"
)

// layoutOf takes NICs such as "eth0=10.0.0.1/24". A star marks the default route's, and a dash one that is down.
func layoutOf(nics string) (l layout) {
	for nic := range strings.FieldsSeq(nics) {
		name, prefix, _ := strings.Cut(strings.TrimLeft(nic, "*-"), "=")
		l.links = append(l.links, netif.Link{
			Name: name, Running: nic[0] != '-', DefaultRoute: nic[0] == '*', Addrs: []netip.Prefix{netip.MustParsePrefix(prefix)},
		})
	}
	for _, link := range l.links {
		at := l.placeOf(link, link.Addrs[0])
		at.address = netip.AddrPortFrom(at.address.Addr(), 7)
		l.places = append(l.places, at)
	}
	return l
}

func TestRoutesAreRankedByFacts(t *testing.T) {
	for _, c := range []struct{ name, nics, peer, routes string }{
		{"own address", "docker0=172.17.0.1/16 eth0=10.0.0.1/24", "172.17.0.1 10.0.0.2", ">10.0.0.2"},
		{"shared subnet first", "eth0=10.0.0.1/24", "10.9.0.2 10.0.0.2", ">10.0.0.2 >10.9.0.2"},
		{"one subnet", "eth0=10.0.0.1/24 eth1=10.0.0.2/24", "10.0.0.3 10.0.0.4", "eth0>10.0.0.3 eth1>10.0.0.4 >10.0.0.3 >10.0.0.4 eth1>10.0.0.3 eth0>10.0.0.4"},
		{"source rules", "eth0=10.0.0.1/24 eth1=10.0.1.1/24", "10.9.0.2", ">10.9.0.2 eth0>10.9.0.2 eth1>10.9.0.2"},
		{"link-local", "a=fe80::1/64 b=fe80::2/64 -c=fe80::3/64", "fe80::2", "a>fe80::2%a"},
	} {
		var addresses []netip.AddrPort
		for address := range strings.FieldsSeq(c.peer) {
			addresses = append(addresses, netip.AddrPortFrom(netip.MustParseAddr(address), 7))
		}
		var routes []string
		for _, r := range layoutOf(c.nics).routesTo(addresses, false) {
			routes = append(routes, fmt.Sprint(r.nic, ">", r.to.Addr()))
		}
		assert.Equal(t, c.routes, strings.Join(routes, " "), c.name)
	}
}

func TestAHandleNamesTheLikeliestAddressesFirst(t *testing.T) {
	l := layoutOf("a=10.0.0.1/24 -b=10.0.1.1/24 *c=10.0.2.1/24 d=10.0.3.1/24 e=10.0.4.1/24")
	assert.Equal(t, "[10.0.0.1:7 10.0.2.1:7 10.0.4.1:7 10.0.3.1:7 10.0.1.1:7]", fmt.Sprint(l.forHandle()))
}

func TestPatienceFollowsTheRoundTrip(t *testing.T) {
	p := patience{least: 750 * time.Millisecond}
	p.observe(20 * time.Second)
	assert.Equal(t, p.least, p.silentAfter(), "the end of an outage is no round trip")
	assert.Equal(t, time.Second, p.dialLimit())

	for _, queue := range []time.Duration{2 * time.Second, 8 * time.Second} {
		p.observe(queue)
		assert.Greater(t, p.silentAfter(), 3*queue)
		assert.Greater(t, p.dialLimit(), 3*queue)
	}
	for range time.Minute / timerPeriod {
		p.relax()
	}
	assert.Less(t, p.silentAfter(), time.Second)
	assert.Equal(t, time.Minute, (&patience{least: time.Minute}).dialLimit())
}
