package tcp

import (
	"testing"
	"time"

	"weft/test/internal/harness"
)

// One size for each way that a message travels.
const (
	small  = 4000     // on the socket that comms share
	copied = 64 << 10 // on the comm's own sockets, and done at once
	large  = 4 << 20
)

const (
	noWorkers   = "NCCL_WEFT_WORKERS=0"
	withWorkers = "NCCL_WEFT_WORKERS=2"
	// settling lets what has been posted reach the peer.
	settling = time.Second
)

func TestMain(m *testing.M) {
	harness.RunChild(m)
	harness.RunFourAtOnce()
	m.Run()
}

func start(t *testing.T, env ...string) *harness.Rank {
	t.Helper()
	return harness.RankSpec{Env: env}.Start(t)
}

func withAndWithoutWorkers(t *testing.T, test func(t *testing.T, workers string)) {
	t.Helper()
	t.Parallel()
	for name, workers := range map[string]string{"no workers": noWorkers, "workers": withWorkers} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, workers)
		})
	}
}

// exchange moves a verified message of each size on a new connection, and leaves that open.
func exchange(t *testing.T, sender, receiver *harness.Rank) (send, recv *harness.End) {
	t.Helper()
	send, recv = harness.Connect(t, sender, receiver)
	harness.Transfer(t, send, recv, small, copied, large)
	return send, recv
}
