package netif

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/config"
)

func TestWhatIsLeftWithoutIPoIB(t *testing.T) {
	var links []Link
	for i, name := range []string{"lo", "docker0", "ib0", "eno1"} {
		address := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, byte(i), 0, 1}), 24)
		links = append(links, Link{Name: name, Index: i + 1, Running: true, Loopback: i == 0, Addrs: []netip.Prefix{address}})
	}
	isIPoIB := func(name string) bool { return name == "ib0" }
	assert.Equal(t, "eno1", names(selectWithout(links, config.Settings{CommID: "10.2.0.9:1"}, isIPoIB)))
	assert.Empty(t, selectWithout(links[:3], config.Settings{}, isIPoIB))
}
