package nic

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

// withFarStandbys has three PCI switches with a GPU each. The first two NICs have one to themselves, and the last two share the third.
func withFarStandbys() softnic.HostSpec {
	spec := softnic.Server(softnic.MLX5, 3)
	spec.Switches[2].NICs = append(spec.Switches[2].NICs, softnic.NICSpec{Profile: softnic.MLX5})
	return spec
}

// singleRails keeps the NICs of one switch from making one device.
const singleRails = "NCCL_WEFT_RAILS=none"

// cut takes the links of some NICs away, and returns once weft knows.
func cut(p *inprocess.Plugin, nics ...*softnic.NIC) (repair func()) {
	p.ExpectsWarnings = true // of the move, and of the ports' return
	for _, n := range nics {
		n.Ports[0].Down()
		p.WarnedOnce(n.Name + ":1: the port went DOWN")
	}
	return func() {
		for _, n := range nics {
			n.Ports[0].Up()
		}
	}
}

// awaitsItsOwnLink requires that a message waits, for the given reason, until the receiver's link is back.
func awaitsItsOwnLink(t *testing.T, p *inprocess.Plugin, h *softnic.Host, l inprocess.Link, m *inprocess.Message, reason ...string) {
	repair := cut(p, h.NICs[1])
	var sendErr, recvErr error
	inprocess.Await(t, "the reason for the wait", func() bool {
		l.Advance(m, &sendErr, &recvErr)
		require.NoError(t, errors.Join(sendErr, recvErr))
		require.False(t, m.Received, "a standby has served")
		return len(p.Warnings(reason...)) > 0
	})
	repair()
	l.Deliver(m)
}

func TestGPUMemoryWaitsForItsOwnLinkWhileLL128CanRun(t *testing.T) {
	onHost(t, withFarStandbys(), []string{singleRails}, func(h *softnic.Host) {
		p := load(t)
		p.LoggedOnce("failover on (standbys mlx5_2: mlx5_3; mlx5_3: mlx5_2) for receiving GPU memory", "set NCCL_PROTO=^LL128")
		l := p.Link()
		m := newGPUMessage(t, l, h, 50_000, byAddress)
		awaitsItsOwnLink(t, p, h, l, m, "Cannot stand in", "too far from the GPU", "set NCCL_PROTO=^LL128")
		assert.Zero(t, h.Counters().Torn)
	})
}

func TestAFarStandbyWritesStrictlyAndIsFlushedUnasked(t *testing.T) {
	onHost(t, withFarStandbys(), []string{singleRails, "NCCL_PROTO=^LL128", "NCCL_GDR_FLUSH_DISABLE=1"}, func(h *softnic.Host) {
		p := load(t)
		l := p.Link()
		m := newGPUMessage(t, l, h, 50_000, byAddress)
		h.GPUs[1].HoldWrites(softnic.UntilFlushed)
		cut(p, h.NICs[1])
		l.Deliver(m)
		h.GPUs[1].HoldWrites(0)
		m.Reset()
		l.Deliver(m)
		assert.Zero(t, h.Counters().Torn)
	})
}

func TestAStandbyThatRefusesTheMemoryDoesNotEndTheJob(t *testing.T) {
	onHost(t, withFarStandbys(), []string{singleRails, "NCCL_PROTO=^LL128"}, func(h *softnic.Host) {
		p := load(t)
		l := p.Link()
		m := newGPUMessage(t, l, h, 50_000, byAddress)
		for _, standby := range []int{0, 2, 3} {
			h.NICs[standby].Refuse(softnic.RegisterGPU, unix.EFAULT)
		}
		awaitsItsOwnLink(t, p, h, l, m, "Cannot stand in", "the NIC cannot take this GPU memory")
	})
}

func TestTheReceiverStaysWhenOnlyTheSendersPortFails(t *testing.T) {
	onHost(t, withFarStandbys(), []string{singleRails, "NCCL_PROTO=^LL128"}, func(h *softnic.Host) {
		p := load(t)
		l := p.Link()
		m := newGPUMessage(t, l, h, 50_000, byAddress)
		cut(p, h.NICs[0])
		l.Deliver(m)
		assert.Positive(t, h.NICs[1].Counters().GPUWrites)
		assert.Equal(t, h.NICs[1].Counters().GPUWrites, h.Counters().GPUWrites)
	})
}

func TestADeviceWithAFarRailRunsWithoutLL128(t *testing.T) {
	onHost(t, withFarStandbys(), []string{"NCCL_WEFT_RAILS=mlx5_0+mlx5_2,mlx5_1+mlx5_3", noFailover}, func(h *softnic.Host) {
		p, near, far := load(t), h.NICs[1], h.NICs[3]
		p.LoggedOnce("set NCCL_PROTO=^LL128")
		l := p.Link()
		m := newGPUMessage(t, l, h, 50_000, byAddress)
		assert.Equal(t, []bool{true}, distinct(regionsOf(near, 50_000), isRelaxed))
		assert.Equal(t, []bool{false}, distinct(regionsOf(far, 50_000), isRelaxed))
		inprocess.Await(t, "the far rail to carry something", func() bool {
			m.Reset()
			l.Deliver(m)
			counted := far.Counters()
			assert.Equal(t, counted.GPUWrites > 0, counted.GPUFlushes > 0, "what it writes is flushed unasked")
			return counted.GPUWrites > 0
		})
	})
}

func TestAPortJoinsLateAndFollowsItsAddress(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 3), []string{"NCCL_IB_HCA=^mlx5_2"}, func(h *softnic.Host) {
		late := h.NICs[1].Ports[0]
		late.Down()
		late.SetAddresses()
		sender, receiver := load(t), loadNode(t, "NCCL_IB_HCA=mlx5_2")
		assert.Equal(t, []string{"mlx5_0"}, sender.Names())
		l := sender.LinkTo(receiver)
		require.True(t, sendsOn(l, h.NICs[0]))
		require.Empty(t, sender.TakeWarnings(), "an unplugged port is no news")

		late.SetAddresses(netip.MustParseAddr("10.0.0.2"))
		late.Up()
		cut(sender, h.NICs[0])
		receiver.ExpectsWarnings = true
		require.True(t, sendsOn(l, h.NICs[1]))

		late.SetAddresses(netip.MustParseAddr("10.0.0.9"))
		sender.WarnedOnce("mlx5_1:1: the port", "10.0.0.9")
		require.True(t, sendsOn(l, h.NICs[1]))
	})
}

// sendsOn sends a group, and reports whether the NIC carried it.
func sendsOn(l inprocess.Link, n *softnic.NIC) bool {
	before := n.Counters()
	l.PostGroup(8, 100_000, 3000).Deliver()
	return n.Counters().Since(before).Bytes >= 100_000
}
