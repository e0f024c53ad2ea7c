package netif

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/config"
)

func TestNCCLTakesTheFirstAddressThatTheKernelLists(t *testing.T) {
	listed := func(place int, label, prefix string) ListedAddr {
		return ListedAddr{Place: place, Label: label, Prefix: netip.MustParsePrefix(prefix)}
	}
	links := []Link{
		{Name: "lo", Running: true, Listed: []ListedAddr{listed(0, "lo", "127.0.0.1/8"), listed(6, "", "::1/128")}},
		{Name: "eth0", Running: true, Listed: []ListedAddr{listed(4, "eth0", "10.0.0.5/24"), listed(5, "eth0:1", "10.5.0.5/24"), listed(8, "", "fd00::5/64")}},
		{Name: "eth1", Running: true, Listed: []ListedAddr{listed(2, "eth1", "169.254.0.5/16"), listed(3, "eth1", "10.1.0.5/24"), listed(7, "", "fe80::1/64")}},
		{Name: "eth2", Listed: []ListedAddr{listed(1, "eth2", "10.2.0.5/24")}},
	}
	resolve := func(string) ([]netip.Addr, error) { return nil, errors.New("no such host") }
	for settings, wanted := range map[string][2]string{
		"":                                       {"eth1 169.254.0.5", "eth2 10.2.0.5"},
		"NCCL_SOCKET_FAMILY=AF_INET6":            {"eth1 fe80::1%eth1", "eth1 fe80::1%eth1"},
		"NCCL_SOCKET_IFNAME=^=lo,eth0,eth1,eth2": {"eth0:1 10.5.0.5", "eth0:1 10.5.0.5"},
		"NCCL_SOCKET_IFNAME=eth0:1":              {"eth0 10.0.0.5", "eth0 10.0.0.5"},
		"NCCL_SOCKET_IFNAME=eth2":                {"", "eth2 10.2.0.5"},
		"NCCL_SOCKET_IFNAME=^,":                  {},
		"NCCL_COMM_ID=10.2.0.1:5":                {"eth2 10.2.0.5", "eth2 10.2.0.5"},
		"NCCL_COMM_ID=10.1.0.1":                  {"eth1 10.1.0.5", "eth1 10.1.0.5"},
		"NCCL_COMM_ID=[fe80::2%eth1]:5":          {"eth1 fe80::1%eth1", "eth1 fe80::1%eth1"},
		"NCCL_COMM_ID=[fe80::2]:5":               {},
		"NCCL_COMM_ID=fd00::1:5":                 {},
		"NCCL_COMM_ID=10.1.0.1:port":             {},
	} {
		for rules, want := range wanted {
			var got string
			if pick, err := Rules(rules).Bootstrap(links, config.NewEnvironment(strings.Fields(settings)).Lookup, resolve); err == nil {
				got = pick.String()
			}
			assert.Equal(t, want, got, "%s, by rules %d", settings, rules)
		}
	}
}
