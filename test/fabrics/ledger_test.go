package fabrics

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/log"
	"weft/test/internal/harness"
)

// faultySize is one piece, and longer than any message.
const faultySize = 3 * mib

// underFault runs a test for a piece's completion at each end, with each transfer.
func underFault(t *testing.T, fault harness.CompletionFault, env []string, body func(t *testing.T, r *rank, p *pair)) {
	for _, provider := range []harness.Provider{harness.EFA, harness.OPX} {
		for side, onArrival := range map[string]bool{"sender": false, "receiver": true} {
			t.Run(fmt.Sprintf("%s %s", provider, side), func(t *testing.T) {
				isolate(t, append(append(layer(t).Env(provider), "NCCL_WEFT_STALL_TIMEOUT=500ms"), env...), func() {
					r := startRank(t)
					p := r.newPair(faultySize)
					require.NoError(t, p.transfer())
					fault.OnArrival, fault.MinLength = onArrival, faultySize
					require.NoError(t, harness.OwnStrictState().Inject(fault))
					body(t, r, p)
				})
			})
		}
	}
}

func peer(t *testing.T) string {
	name, err := os.Hostname()
	require.NoError(t, err)
	name, _, _ = strings.Cut(name, ".")
	return `(->|<-) ` + regexp.QuoteMeta(name) + ` \(127\.0\.0\.1\)`
}

func stall(t *testing.T) string {
	return peer(t) + fmt.Sprintf(`.* comm \d+, tag 0 sequence 1, has %d bytes outstanding`, faultySize)
}

func TestDroppedCompletionIsNamed(t *testing.T) {
	underFault(t, harness.CompletionFault{Kind: harness.DropCompletion}, []string{"NCCL_WEFT_FAILOVER=0"}, func(t *testing.T, r *rank, p *pair) {
		p.receiver.receive(p.sink)
		p.sender.send(p.source)
		r.until("warning", func() bool { return r.logged(log.Warn) != "" })
		assert.Regexp(t, stall(t), r.logged(log.Warn))
	})
}

func TestDroppedCompletionIsSurvived(t *testing.T) {
	underFault(t, harness.CompletionFault{Kind: harness.DropCompletion}, nil, func(t *testing.T, r *rank, p *pair) {
		require.NoError(t, p.transfer())
		assert.Regexp(t, stall(t), r.logged(log.Warn))
		require.NoError(t, p.transfer())
	})
}

func TestDelayedCompletionIsNamed(t *testing.T) {
	underFault(t, harness.CompletionFault{Kind: harness.DelayCompletion, Delay: 2 * time.Second}, []string{"NCCL_WEFT_FAILOVER=0"}, func(t *testing.T, r *rank, p *pair) {
		require.NoError(t, p.transfer())
		assert.Regexp(t, stall(t), r.logged(log.Warn))
		assert.EqualValues(t, 1, counts(t).EndpointsOpened)
	})
}

func TestDoubledCompletionIsAnError(t *testing.T) {
	underFault(t, harness.CompletionFault{Kind: harness.DoubleCompletion}, nil, func(t *testing.T, r *rank, p *pair) {
		// The copy may come after the transfer is done. A receive that nothing fills waits for it.
		first, send := p.receiver.receive(p.sink), p.sender.send(p.source)
		err := r.await(first, send, p.receiver.receive(p.sink))
		require.Error(t, err)
		t.Log(err)
		assert.Regexp(t, peer(t)+`.*twice`, err.Error())
		assert.Regexp(t, `comm \d+`, err.Error())
		assert.Regexp(t, `\d+ bytes`, err.Error())
	})
}

func TestFailedCompletionIsSurvived(t *testing.T) {
	underFault(t, harness.CompletionFault{Kind: harness.FailCompletion}, nil, func(t *testing.T, _ *rank, p *pair) {
		require.NoError(t, p.transfer())
		require.NoError(t, p.transfer())
	})
}

// A small send is done once it is copied, so only its receive can hang.
func TestDroppedMessageIsSurvived(t *testing.T) {
	isolate(t, layer(t).Env(harness.OPX), func() {
		r := startRank(t)
		p := r.newPair(4 * kib)
		require.NoError(t, p.transfer())
		require.NoError(t, harness.OwnStrictState().Inject(harness.CompletionFault{Kind: harness.DropCompletion, OnArrival: true, MinLength: 4 * kib}))
		require.NoError(t, p.transfer())
		assert.Regexp(t, peer(t), r.logged(log.Warn))
	})
}
