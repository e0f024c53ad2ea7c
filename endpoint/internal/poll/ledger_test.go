package poll

import (
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/internal/wire"
)

func TestEachOperationIsRetiredOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	ledger := Ledger[int]{serial: math.MaxUint32 + 1 - 100*maxOperations} // about to wrap
	open := map[transport.OpID]int{}
	ids := []transport.OpID{0}
	for step := range 5000 {
		if !ledger.Full() && random.IntN(2) == 0 {
			id := ledger.Enter(step, wire.Key{}, 1)
			require.NotContains(t, ids, id)
			open[id], ids = step, append(ids, id)
			continue
		}
		id := ids[random.IntN(len(ids))]
		want, isOpen := open[id]
		held, known := ledger.Retire(id)
		require.Equal(t, isOpen, known)
		require.Equal(t, want, held)
		delete(open, id)
	}
	var left []int
	ledger.RetireAll(func(held int) { left = append(left, held) })
	assert.ElementsMatch(t, slices.Collect(maps.Values(open)), left)
	assert.Zero(t, ledger.Len())
}
