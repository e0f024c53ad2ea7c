package abi

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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

// test/command runs the suite through the older tables, and test/tcp and test/fabrics with other settings.
func TestConformance(t *testing.T) {
	harness.CheckConformance(t, "", conformance.Options{Library: harness.Library(t), Env: []string{"NCCL_SOCKET_IFNAME=lo"}})
}

// The conformance cases group as many receives as a device allows, so they test groups only on libfabric.
func TestTheChosenBackEndIsInUse(t *testing.T) {
	backend := harness.ChosenBackend()
	assert.Contains(t, strings.Join(runHost(t, "load").infos, ""), backend.InStartUpLine())
	properties, err := open(t, nccl.NewestABI, nccl.Config{}).Properties(0)
	require.NoError(t, err)
	assert.Equal(t, map[harness.Backend]int{harness.TCP: 1, harness.OFI: nccl.MaxGroup}[backend], properties.MaxRecvs)
}

// open initialises the plugin in this process.
func open(t *testing.T, abi nccl.ABI, config nccl.Config) *nccl.Net {
	t.Helper()
	require.NoError(t, nccl.Setenv("NCCL_SOCKET_IFNAME", "=lo"))
	name, value, _ := strings.Cut(harness.ChosenBackend().Setting(), "=")
	require.NoError(t, nccl.Setenv(name, value))
	library, err := nccl.Open(harness.Library(t), abi)
	require.NoError(t, err)
	net, err := library.Init(config)
	require.NoError(t, err)
	return net
}
