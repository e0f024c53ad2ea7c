package faults

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/wire"
	"weft/test/internal/harness"
)

// One size for each way that a message travels.
const (
	small = 8
	large = 4 << 20
)

// withWorkers gives large messages paths of their own, however few cores the machine has.
const withWorkers = "NCCL_WEFT_WORKERS=2"

func TestMain(m *testing.M) {
	harness.RunChild(m)
	harness.RunFourAtOnce()
	m.Run()
}

func start(t *testing.T, env ...string) *harness.Rank {
	t.Helper()
	return startOn(t, nil, env...)
}

func startOn(t *testing.T, on *harness.Host, env ...string) *harness.Rank {
	t.Helper()
	return harness.RankSpec{Host: on, Env: env}.Start(t)
}

// declined requires that weft offers no device and says why.
func declined(t *testing.T, r *harness.Rank, fragments ...string) {
	t.Helper()
	assert.Empty(t, r.Devices)
	r.WarnedOnce(fragments...)
}

func decodeHandle(t *testing.T, e *harness.End) wire.Handle {
	t.Helper()
	handle, err := wire.DecodeHandle((*[wire.HandleSize]byte)(&e.Handle))
	require.NoError(t, err)
	return handle
}

// tryExchange finishes connecting and moves a verified message of each size.
func tryExchange(t *testing.T, send, recv *harness.End) error {
	t.Helper()
	err := harness.Attempt(t, send.Setup, recv.Setup)
	for _, size := range []int{small, large} {
		if err == nil {
			err = harness.Attempt(t, send.Message(size), recv.Message(size))
		}
	}
	return err
}

// exchange proves that one rank can send to another on device 0, and leaves the connection open.
func exchange(t *testing.T, sender, receiver *harness.Rank) (send, recv *harness.End) {
	t.Helper()
	send, recv = harness.Connect(t, sender, receiver)
	require.NoError(t, tryExchange(t, send, recv))
	return send, recv
}
