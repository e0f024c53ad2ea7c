package abi

import (
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/child"
	"weft/internal/tool/conformance"
	"weft/internal/tool/nccl"
	"weft/test/built"
)

func TestMain(m *testing.M) {
	child.Main(conformance.RankRole)
	os.Exit(m.Run())
}

// test/conformance runs the newest table, at full size.
func TestConformanceOfOlderTables(t *testing.T) {
	// Most of a case is waiting, so the tables run side by side however few the cores.
	var tables sync.WaitGroup
	defer tables.Wait()
	for abi := nccl.OldestABI; abi < nccl.NewestABI; abi++ {
		options := conformance.Options{
			Library: built.PlainLibrary(t), ABI: abi, Shrink: 64, Stretch: 3, Env: []string{"NCCL_SOCKET_IFNAME=lo"},
		}
		tables.Go(func() {
			for _, c := range conformance.Cases() {
				result := conformance.Run(t.Context(), c, options)
				assert.True(t, result.Passed, "v%d, %s: %s\n%s\n%s", abi, c.Name, c.Rule, result.Failure, result.Log)
			}
		})
	}
}

// open initialises the plugin in this process.
func open(t *testing.T, abi nccl.ABI, config nccl.Config) *nccl.Net {
	t.Helper()
	require.NoError(t, nccl.Setenv("NCCL_SOCKET_IFNAME", "=lo"))
	library, err := nccl.Open(built.Library(t), abi)
	require.NoError(t, err)
	net, err := library.Init(config)
	require.NoError(t, err)
	return net
}
