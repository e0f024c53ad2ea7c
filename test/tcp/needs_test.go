package tcp

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

func TestNoLibraryIsNeededOrLoaded(t *testing.T) {
	t.Parallel()
	without, with := start(t, harness.BreakLibraries(t, "libfabric", "libibverbs")), start(t)
	exchange(t, without, with)
	exchange(t, with, without)

	mappings, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", with.PID()))
	require.NoError(t, err)
	assert.Contains(t, string(mappings), filepath.Base(with.Library))
	assert.NotRegexp(t, "libfabric|libibverbs", string(mappings))
}

func TestCommsShareOneSocketAndHoldAtMostOneMoreWhenIdle(t *testing.T) {
	withAndWithoutWorkers(t, func(t *testing.T, workers string) {
		const control, shared = 2, 1 // each rank calls the other's control port
		a, b := start(t, workers), start(t, workers)
		ranks := []*harness.Rank{a, b}
		var pairs [][2]*harness.End
		connectBothWays := func() {
			for from, sender := range ranks {
				send, recv := harness.Connect(t, sender, ranks[1-from])
				harness.Transfer(t, send, recv, small)
				pairs = append(pairs, [2]*harness.End{send, recv})
			}
		}
		connectBothWays()
		withTwoComms := []int{a.Usage().Descriptors, b.Usage().Descriptors}
		for range 20 {
			connectBothWays()
		}
		for i, r := range ranks {
			assert.Equal(t, control+shared, r.Usage().Connections)
			assert.LessOrEqual(t, r.Usage().Descriptors, withTwoComms[i])
		}

		// A large message opens sockets of the comm's own. All but one close after a few seconds.
		for _, pair := range pairs {
			harness.Transfer(t, pair[0], pair[1], copied)
		}
		for _, r := range ranks {
			r.HoldsConnections(control + shared + len(pairs))
		}
	})
}

// Unlike libfabric's, the shared socket cannot stand in for a comm's own.
func TestDescriptorsRunOutAtTheFirstLargeMessage(t *testing.T) {
	withAndWithoutWorkers(t, func(t *testing.T, workers string) {
		for starving, name := range []string{"sender", "receiver"} {
			t.Run(name, func(t *testing.T) {
				ranks := [2]*harness.Rank{start(t, workers), start(t, workers)}
				starved, peer := ranks[starving], ranks[1-starving]
				send, recv := harness.Connect(t, ranks[0], ranks[1])
				harness.Transfer(t, send, recv, small)
				starved.ExhaustDescriptors(0)

				sending, receiving := send.Message(large), recv.Message(large)
				require.True(t, harness.Poll(harness.Timeout, sending, receiving), "one end hangs")
				require.Error(t, sending.Err)
				require.Error(t, receiving.Err)
				starved.WarnedOnce("descriptors", fmt.Sprint("limit of ", harness.DescriptorLimit))
				peer.WarnedOnce("descriptors")

				starved.ReleaseDescriptors()
				exchange(t, ranks[0], ranks[1])
			})
		}
	})
}
