package fabrics

import (
	"bytes"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/log"
	"weft/test/internal/harness"
)

// pair is a comm from a rank to itself, and its memory.
type pair struct {
	sender, receiver *end
	source, sink     []byte
}

func (r *rank) newPair(size int) *pair {
	p := &pair{source: r.allocate(size), sink: r.allocate(size)}
	fillNoise(p.source)
	p.connect(r)
	return p
}

func (p *pair) connect(r *rank) {
	p.sender, p.receiver = r.loopBack()
	p.sender.register(p.source)
	p.receiver.register(p.sink)
}

func (p *pair) transfer() error {
	clear(p.sink)
	r := p.sender.rank
	err := r.await(p.receiver.receive(p.sink), p.sender.send(p.source))
	require.True(r.t, err != nil || bytes.Equal(p.source, p.sink), "the bytes are wrong")
	return err
}

// getStuck starts a transfer, and returns once the receiver's completion has been dropped.
func (p *pair) getStuck() {
	r := p.sender.rank
	require.NoError(r.t, harness.OwnStrictState().Inject(harness.CompletionFault{Kind: harness.DropCompletion, OnArrival: true, MinLength: len(p.sink)}))
	p.receiver.receive(p.sink)
	p.sender.send(p.source)
	r.until("dropped completion", func() bool {
		happened, err := harness.OwnStrictState().FaultHappened()
		require.NoError(r.t, err)
		return happened
	})
}

func onEachProvider(t *testing.T, more []string, body func(t *testing.T)) {
	for _, provider := range []harness.Provider{harness.EFA, harness.CXI, harness.OPX} {
		t.Run(string(provider), func(t *testing.T) {
			isolate(t, append(layer(t).Env(provider), more...), func() { body(t) })
		})
	}
}

func TestOneEndpointForEachLane(t *testing.T) {
	onEachProvider(t, []string{"STRICT_ADDRESSES=127.0.0.1,127.0.0.2", "NCCL_WEFT_WORKERS=2", "NCCL_WEFT_FAILOVER=0"}, func(t *testing.T) {
		r := startRank(t)
		require.Equal(t, 2, r.Devices())
		bystander, p := r.newPair(mib), r.newPair(mib)
		for round := range 60 {
			require.NoError(t, p.transfer())
			// Comms end in good order, with a receive stranded, and in mid-transfer; either end first.
			if round%3 > 0 {
				p.receiver.receive(p.sink)
				require.NoError(t, bystander.transfer())
			}
			if round%3 > 1 {
				p.sender.send(p.source)
			}
			if round%2 == 0 {
				p.sender.close()
			}
			if p.receiver.close(); round%2 != 0 {
				p.sender.close()
			}
			require.NoError(t, bystander.transfer())
			p.connect(r)
		}
		assert.LessOrEqual(t, counts(t).EndpointsOpened, uint64(2), "one for the trial at most, and one for the device in use")
		assert.EqualValues(t, 1, counts(t).EndpointsOpen)
		assert.Positive(t, counts(t).Reordered)
		assert.Empty(t, r.logged(log.Warn))
	})
}

// The layer itself refuses an endpoint beside a live one, and regions bound to a dead one.
func TestStuckTransferEndsTheEndpoint(t *testing.T) {
	onEachProvider(t, nil, func(t *testing.T) {
		r := startRank(t)
		bystander, p := r.newPair(mib), r.newPair(mib)
		require.NoError(t, bystander.transfer())
		p.getStuck()
		p.receiver.close()
		p.sender.close()

		seen := counts(t)
		assert.EqualValues(t, 2, seen.EndpointsOpened)
		assert.EqualValues(t, 1, seen.EndpointsOpen)
		require.NoError(t, bystander.transfer(), "a comm that has moved to the successor")
		require.NoError(t, r.newPair(mib).transfer())
		assert.EqualValues(t, 2, counts(t).EndpointsOpened)
	})
}

func TestDeregistrationAfterAPanicEndsTheEndpoint(t *testing.T) {
	onEachProvider(t, nil, func(t *testing.T) {
		r := startRank(t)
		p := r.newPair(mib)
		p.getStuck()
		r.Panicked(errors.New("a bug"))
		require.NoError(t, r.Deregister(p.receiver.buffer))
		assert.Zero(t, counts(t).EndpointsOpen+counts(t).RegionsOpen)
	})
}
