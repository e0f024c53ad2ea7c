package nic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func TestNeverReachedAndLostReadDifferently(t *testing.T) {
	spec := onNetworks(softnic.WithoutGPUs(softnic.MLX5RoCE, 3), 0, 0, 1)
	onHost(t, spec, []string{quickRetries, "NCCL_IB_MQP_RETRY_CNT=1", noFailover}, func(h *softnic.Host) {
		p, sender := load(t), h.NICs[0]
		p.WarnedOnce("NCCL_IB_TIMEOUT")
		for _, n := range h.NICs {
			n.Set(func(k *softnic.Knobs) { k.ResolveTimeout = time.Millisecond })
		}
		neverReached := func(device int, words ...string) {
			_, sendErr, recvErr := inprocess.Dial(t, p.Net, 0, p.Net, device)
			require.Error(t, sendErr)
			require.Error(t, recvErr)
			warnings := p.TakeWarnings()
			assert.Len(t, warnings, 2, "one at each end")
			assert.Equal(t, warnings, harness.Containing(warnings, append(words, "never reached", "10.0.0.1")...))
		}
		neverReached(2, "10.1.0.3", "nothing answers")

		l := p.Link()
		l.Carry(64 << 10)
		var messages []*inprocess.Message
		for range 16 {
			m := l.NewMessage(64 << 10)
			l.PostReceive(m)
			messages = append(messages, m)
		}
		time.Sleep(50 * time.Millisecond) // for the grants, so that many writes are flushed
		sender.Ports[0].Set(softnic.Cable{Silent: true, Resolves: true})
		sendErr, recvErr := l.Try(messages...)
		require.Error(t, sendErr)
		require.Error(t, recvErr)
		warnings := p.TakeWarnings()
		assert.Len(t, warnings, 2, "one at each end, and none for the flushes")
		assert.Equal(t, warnings, harness.Containing(warnings, "was working", "lost at", "status 12", "the local port is ACTIVE", "NCCL_IB_TIMEOUT"))
		assert.Empty(t, harness.Containing(warnings, "never reached"))

		neverReached(1, "10.0.0.2", "status 12", "NCCL_CROSS_NIC=0")
	})
}

func TestPortEvents(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 3), []string{"NCCL_IB_TIMEOUT=18", noFailover}, func(h *softnic.Host) {
		p, port, unused := load(t), h.NICs[1].Ports[0], h.NICs[2].Ports[0]
		l := p.Link()
		m := l.NewMessage(64 << 10)
		l.Carry(8)

		// The link goes down under a transfer, which the NIC's retries save.
		port.Down()
		granted := h.NICs[1].Counters().Requests
		l.PostReceive(m)
		inprocess.Await(t, "the grant", func() bool { return h.NICs[1].Counters().Requests > granted })
		h.NICs[1].Hurry()
		p.WarnedOnce("mlx5_1:1: the port went DOWN", port.Netdev)
		port.Up()
		p.WarnedOnce("mlx5_1:1: the port is ACTIVE again")
		unused.Down()
		unused.Up()
		l.Deliver(m)
		assert.Positive(t, h.Counters().Retries)
		assert.Empty(t, p.TakeWarnings(), "another port's flap")

		for range 100 {
			port.Down()
			port.Up()
		}
		p.WarnedOnce("mlx5_1:1: the port is flapping", "more times", "is ACTIVE now")
		assert.LessOrEqual(t, len(p.TakeWarnings()), 2, "a down and an up")
		l.Carry(64 << 10)
	})
}

// failsAfter requires that a fault ends a receive with an error.
func failsAfter(t *testing.T, l inprocess.Link, fault func()) {
	t.Helper()
	m := l.NewMessage(8)
	l.PostReceive(m)
	time.Sleep(50 * time.Millisecond) // so that no grant is flushed, which would give another cause
	fault()
	inprocess.Await(t, "the receive to fail", func() bool {
		_, err := m.Receiving.Test(nil)
		return err != nil
	})
}

func TestFatalEvents(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 2), []string{noFailover}, func(h *softnic.Host) {
		p, receiver := load(t), h.NICs[1]
		p.ExpectsWarnings = true // of the senders
		failing := p.Link()
		pair := connections(receiver)[0].Number
		spared := p.Link()
		failsAfter(t, failing, func() { receiver.FailPair(pair, softnic.PairBadAccess) })
		assert.NotEmpty(t, p.Warnings("could not place the peer's data", "the local port is ACTIVE"))
		spared.Carry(64 << 10)
		failsAfter(t, spared, func() { receiver.Reset(softnic.LoseCompletions) })
		assert.NotEmpty(t, p.Warnings("fatal error of the whole device", "dmesg"))
	})
}

func TestProtectionErrorIsFinalDespiteFailover(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 2), nil, func(h *softnic.Host) {
		p, receiver := load(t), h.NICs[1]
		p.ExpectsWarnings = true
		failsAfter(t, p.Link(), func() { receiver.FailPair(connections(receiver)[0].Number, softnic.PairBadAccess) })
		assert.NotEmpty(t, p.Warnings("could not place the peer's data"))
	})
}

func TestForcedVerbsDeclinesWhenItIsDisabled(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 1), []string{"NCCL_IB_DISABLE=1"}, func(*softnic.Host) {
		p := load(t)
		assert.Empty(t, p.Names())
		p.WarnedOnce("NCCL_IB_DISABLE turns verbs off")
	})
}
