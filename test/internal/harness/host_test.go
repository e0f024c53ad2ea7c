package harness_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

func TestJoinedHostsHaveTheirOwnNamesAddressesAndFirewalls(t *testing.T) {
	a := harness.NewHost(t, "alpha")
	b := a.Neighbour("beta")
	a.Join(b, "eth0", "10.0.0.1/24", "10.0.0.2/24")
	b.Drop("tcp dport 7")

	assert.Equal(t, "alpha\n", a.Run("hostname"))
	assert.Equal(t, "beta\n", b.Run("hostname"))
	assert.Contains(t, a.Run("ip", "route", "get", "10.0.0.2"), "dev eth0 src 10.0.0.1")
	assert.Contains(t, b.Run("ip", "route", "get", "10.0.0.1"), "dev eth0 src 10.0.0.2")
	assert.Contains(t, b.Run("nft", "list", "ruleset"), "tcp dport 7 drop")
	assert.Empty(t, a.Run("nft", "list", "ruleset"))
}
