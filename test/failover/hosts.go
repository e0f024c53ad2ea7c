package failover

import (
	"fmt"
	"testing"

	"weft/test/netns"
)

// TwoHosts describes a job on alpha and beta, joined by a network for each rail.
// The first, eth0, also has the control channel's first address.
func TwoHosts(t testing.TB, library string, rails int, env ...string) Config {
	t.Helper()
	alpha := netns.New(t, "alpha")
	beta := alpha.Neighbour("beta")
	var names []string
	for rail := range rails {
		names = append(names, fmt.Sprint("eth", rail))
		alpha.Join(beta, names[rail], fmt.Sprintf("10.0.%d.1/24", rail), fmt.Sprintf("10.0.%d.2/24", rail))
	}
	return Config{Library: library, A: Side{alpha, names, env}, B: Side{beta, names, env}}
}

// Throttled slows the links, so that a fault finds large messages half sent and
// the traffic leaves the processors to other tests.
func (c Config) Throttled() Config {
	for _, side := range []Side{c.A, c.B} {
		for _, name := range side.Interfaces {
			side.Host.Run("tc", "qdisc", "add", "dev", name, "root", "tbf", "rate", "100mbit", "burst", "128k", "limit", "4m")
		}
	}
	return c
}
