package abi

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/tool/conformance"
	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// scratch lasts for all tests.
var scratch string

func TestMain(m *testing.M) {
	harness.RunChild(m)
	var err error
	if scratch, err = os.MkdirTemp("", "weft-abi"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(scratch)
	m.Run()
}

// test/command runs the suite through the older tables, and test/fabrics with other settings.
func TestConformance(t *testing.T) {
	harness.CheckConformance(t, "", conformance.Options{Library: harness.Library(t), Env: []string{"NCCL_SOCKET_IFNAME=lo"}})
}

// open initialises the plugin in this process.
func open(t *testing.T, abi nccl.ABI, config nccl.Config) *nccl.Net {
	t.Helper()
	require.NoError(t, nccl.Setenv("NCCL_SOCKET_IFNAME", "=lo"))
	library, err := nccl.Open(harness.Library(t), abi)
	require.NoError(t, err)
	net, err := library.Init(config)
	require.NoError(t, err)
	return net
}
