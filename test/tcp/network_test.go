package tcp

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/test/internal/harness"
)

func startOn(t *testing.T, on *harness.Host, env ...string) *harness.Rank {
	t.Helper()
	return harness.RankSpec{Host: on, Env: env}.Start(t)
}

func TestACommunicatorsTrafficClassIsItsDSCP(t *testing.T) {
	t.Parallel()
	for family, network := range map[string]string{"ip": "10.0.0.%d/24", "ip6": "fd00::%d/64"} {
		t.Run(family, func(t *testing.T) {
			const class, dscp = 106, 26 // the two low bits are ECN's
			alpha, beta := harness.TwoHosts(t, 0)
			alpha.Join(beta, "eth0", fmt.Sprintf(network, 1), fmt.Sprintf(network, 2))
			var ranks [2]*harness.Rank
			var marked [2]func() int
			for i, host := range []*harness.Host{alpha, beta} {
				ranks[i] = harness.RankSpec{Host: host, Env: []string{withWorkers}}.Spawn(t)
				// Bare acknowledgements are shorter, and may come at any time.
				marked[i] = host.Count(fmt.Sprintf("%s dscp %d meta length > 200", family, dscp))
			}
			// The plain communicator comes first and last, so neither may use the sockets that the other has left open.
			for _, communicator := range []*int{nil, new(class), nil} {
				for _, r := range ranks {
					r.TrafficClass = communicator
					r.Init()
				}
				for to := range ranks {
					send, recv := harness.Connect(t, ranks[1-to], ranks[to])
					for _, size := range []int{small, large} {
						before := marked[to]()
						harness.Transfer(t, send, recv, size)
						// A short tail of a piece is not counted, and a retransmission of the other communicator's is.
						if share := float64(marked[to]()-before) / float64(size); communicator == nil {
							assert.Less(t, share, 0.1, "%d plain bytes to rank %d", size, to)
						} else {
							assert.Greater(t, share, 0.9, "%d marked bytes to rank %d", size, to)
						}
					}
				}
			}
		})
	}
}
