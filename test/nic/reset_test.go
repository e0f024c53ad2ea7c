package nic

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

// awaitTrafficThrough sends the message again and again, until the NIC has read or written it.
func awaitTrafficThrough(t *testing.T, n *softnic.NIC, l inprocess.Link, m *inprocess.Message) {
	t.Helper()
	before := n.Counters()
	inprocess.Await(t, "traffic through "+n.Name, func() bool {
		m.Reset()
		l.Deliver(m)
		counted := n.Counters().Since(before)
		return counted.GPUReads+counted.GPUWrites > 0
	})
}

func TestTrafficReturnsToANICAfterItsReset(t *testing.T) {
	for end, name := range []string{"sender", "receiver"} {
		t.Run(name, func(t *testing.T) {
			onHost(t, withOnlyDMABuf(), []string{"NCCL_PROTO=^LL128"}, func(h *softnic.Host) {
				p, n := load(t), h.NICs[end]
				p.ExpectsWarnings = true
				l := p.Link()
				old, freed := newGPUMessage(t, l, h, 50_000, byDescriptor), l.NewMessage(30_000)
				l.Deliver(old)
				old.Reset()
				l.PostReceive(old)

				n.Reset(softnic.LoseCompletions)
				l.Deliver(old)
				p.WarnedOnce(n.Name + ":1: the NIC has failed or was reset")
				// Memory comes and goes while the NIC is away.
				meanwhile := newGPUMessage(t, l, h, 70_000, byDescriptor)
				l.Deliver(meanwhile)
				require.NoError(t, l.Send.DeregMr(freed.Source.Region))
				require.NoError(t, l.Recv.DeregMr(freed.Destination.Region))

				n.Return()
				p.WarnedOnce(n.Name + ":1: the NIC is open again")
				awaitTrafficThrough(t, n, l, old)
				awaitTrafficThrough(t, n, l, meanwhile)
				l.Flush(meanwhile)
				assert.Empty(t, regionsOf(n, 30_000))
				assert.Empty(t, p.Warnings("input/output error"))
			})
		})
	}
}

func TestAJobWithOneNICWaitsOutResets(t *testing.T) {
	t.Parallel()
	spec := softnic.WithoutGPUs(softnic.BnxtRE, 1)
	fabric := softnic.New(t, spec, spec)
	alpha, beta := fabric.Hosts[0], fabric.Hosts[1]
	job := harness.JobSpec{A: alpha.Rank(), B: beta.Rank()}.Start(t)
	for resets := range 2 {
		alpha.NICs[0].Reset(softnic.FlushCompletions)
		job.Await("the news of the reset", func() bool { return len(job.A.Warnings("has failed or was reset. weft")) > resets })
		alpha.NICs[0].Return()
		job.AwaitTraffic()
	}
}

func TestANICStaysOutOfUseUntilItTakesItsMemoryAgain(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5, 2), []string{"NCCL_PROTO=^LL128"}, func(h *softnic.Host) {
		p, n := load(t), h.NICs[1]
		p.ExpectsWarnings = true
		l := p.Link()
		m := newGPUMessage(t, l, h, 50_000, byAddress)
		n.Reset(softnic.FlushCompletions)
		n.RefuseNext(3, softnic.RegisterGPU, unix.EFAULT)
		n.Return()
		awaitTrafficThrough(t, n, l, m)
		p.WarnedOnce("mlx5_1:1: the NIC is open again")
	})
}

func TestNewCommsWorkAfterAResetWithoutFailover(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), []string{noFailover}, func(h *softnic.Host) {
		p := load(t)
		p.ExpectsWarnings = true
		l := p.Link()
		m := l.NewMessage(50_000)
		h.NICs[1].Reset(softnic.FlushCompletions)
		_, recvErr := l.Try(m)
		require.Error(t, recvErr)
		h.NICs[1].Return()
		p.WarnedOnce("the NIC is open again")
		p.Link().Carry(8, 50_000)
	})
}

func TestAnErrorOfDestroyIsNoFenceWithoutAReset(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		p := load(t)
		p.ExpectsWarnings = true
		l := p.Link()
		m := l.NewMessage(50_000)
		h.NICs[1].RefuseNext(1, softnic.DestroyPair, unix.EIO)
		cut(p, h.NICs[0])
		_, recvErr := l.Try(m)
		require.Error(t, recvErr)
		assert.NotEmpty(t, p.Warnings("could not be fenced"))
	})
}

func TestAPortsStateCountsOverItsEvents(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), nil, func(h *softnic.Host) {
		p := load(t)
		l := p.Link()
		l.Carry(8)
		before := h.Counters()
		h.NICs[0].Ports[0].Raise(softnic.PortError)
		p.WarnedOnce("mlx5_0:1: the port went DOWN")
		p.WarnedOnce("mlx5_0:1: the port is ACTIVE again")
		require.True(t, sendsOn(l, h.NICs[0]))
		assert.Zero(t, h.Counters().Since(before).PairsMade)
	})
}

func TestAFlapBeforeAPortsFirstUseIsNoNews(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5, 2), []string{noFailover}, func(h *softnic.Host) {
		p, port := load(t), h.NICs[0].Ports[0]
		port.Down()
		port.Up()
		p.Link().Carry(8)
		port.Raise(softnic.SMChange) // which is read after the flap
		p.WarnedOnce("another subnet manager")
	})
}

func TestTheSubnetManagersChangesAreLoggedAndFollowed(t *testing.T) {
	onHost(t, onNetworks(softnic.WithoutGPUs(softnic.MLX5, 2), 0, 0), []string{"NCCL_IB_HCA=mlx5_0"}, func(h *softnic.Host) {
		sender, receiver, port := load(t), loadNode(t, "NCCL_IB_HCA=mlx5_1"), h.NICs[1].Ports[0]
		sender.ExpectsWarnings, receiver.ExpectsWarnings = true, true
		l := sender.LinkTo(receiver)
		l.Carry(8)

		port.Raise(softnic.ClientReregister)
		receiver.WarnedOnce("mlx5_1:1: the subnet manager has restarted")
		was := port.LID()
		port.SetLID(77)
		receiver.WarnedOnce(fmt.Sprintf("mlx5_1:1: the subnet manager has changed the port's LID from %d to 77", was))
		l.Carry(8, 50_000)
		assert.EqualValues(t, 77, routesOf(h.NICs[0])[0].LID)
		port.SetPartitionKey(0, 0x8001)
		receiver.WarnedOnce("mlx5_1:1: the subnet manager has changed the port's partition key from 0xffff to 0x8001")
	})
}

func TestCommsComeAndGoThroughResetsOfSlowFirmware(t *testing.T) {
	onHost(t, softnic.Server(softnic.Ionic, 3), []string{"NCCL_PROTO=^LL128", "NCCL_IB_QPS_PER_CONNECTION=2"}, func(h *softnic.Host) {
		p, n := load(t), h.NICs[0]
		p.ExpectsWarnings = true
		p.Link().Close() // the news of a NIC that was never used is no warning
		n.Set(func(k *softnic.Knobs) { k.CommandTime = 200 * time.Microsecond })
		var threads sync.WaitGroup
		var stop atomic.Bool
		for range 3 {
			source, destination := h.GPUs[0].Alloc(20_000), h.GPUs[1].Alloc(20_000)
			threads.Go(func() {
				runtime.LockOSThread()
				for !stop.Load() {
					l := p.Link()
					m := gpuMessage(t, l, source, destination, byAddress)
					l.Deliver(m)
					l.Flush(m)
					l.Close()
				}
			})
		}
		for resets := range 5 {
			n.Reset(softnic.FlushCompletions)
			n.Return()
			inprocess.Await(t, "the NIC to be open again", func() bool { return len(p.Warnings("the NIC is open again")) > resets })
			time.Sleep(20 * time.Millisecond)
		}
		stop.Store(true)
		threads.Wait()
		inprocess.Await(t, "every pair to be destroyed", func() bool {
			return !slices.ContainsFunc(h.NICs, func(n *softnic.NIC) bool { return len(n.Pairs()) > 0 })
		})
		assert.Empty(t, regionsOf(n, 20_000))
	})
}
