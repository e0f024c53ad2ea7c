package nic

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func TestAMessageIsSplitOverPortsWhosePairsTakeTurns(t *testing.T) {
	spec := softnic.Server(softnic.MLX5RoCE, 2)
	for i := range spec.Switches {
		spec.Switches[i].NICs[0].Ports = make([]softnic.PortSpec, 2)
	}
	for _, pairs := range []int{1, 3} {
		t.Run(fmt.Sprint(pairs, " a port"), func(t *testing.T) {
			onHost(t, spec, []string{fmt.Sprint("NCCL_IB_QPS_PER_CONNECTION=", pairs)}, func(h *softnic.Host) {
				const size = 256 << 10
				l, n := load(t).Link(), h.NICs[0]
				carry := func(size int) []softnic.Request {
					l.Carry(size)
					return where(n.TakeRequests(), func(r softnic.Request) bool { return r.Opcode == softnic.WriteWithImmediate })
				}
				used := map[softnic.PairNumber]int{}
				inprocess.Await(t, "writes on every pair", func() bool {
					for _, write := range carry(size) {
						used[write.Pair] = 0
					}
					return len(used) == 2*pairs
				})
				port := map[softnic.PairNumber]int{}
				for _, pair := range connections(n) {
					port[pair.Number] = pair.Port
				}
				// A path that is served late leaves its piece to another, so a few messages may differ.
				const rounds = 8
				even := 0
				for range rounds * pairs {
					byPort := map[int]int{}
					writes := carry(size)
					for _, write := range writes {
						byPort[port[write.Pair]] += write.Bytes
						used[write.Pair]++
					}
					assert.Len(t, writes, 2)
					if byPort[1] == size/2 && byPort[2] == size/2 {
						even++
					}
				}
				assert.Greater(t, even, rounds*pairs/2)
				for pair, turns := range used {
					assert.InDelta(t, rounds, turns, rounds/2, "pair %d", pair)
				}
				assert.Len(t, carry(16<<10), 1, "a short message goes whole")
			})
		})
	}
}
