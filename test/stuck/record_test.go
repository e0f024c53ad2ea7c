package stuck

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/monitor"
	"weft/test/internal/collective"
	"weft/test/internal/harness"
)

// open gives the first ranks of a communicator of 8, all in one process that has the profiler alone.
func open(t *testing.T, version, ranks int, env ...string) (comms []*harness.Communicator) {
	t.Helper()
	process, id := harness.RankSpec{Env: env}.Spawn(t), rand.Uint64()
	for rank := range ranks {
		comms = append(comms, process.OpenCommunicator(collective.Spec{ID: id, Size: 8, Hosts: 2, Rank: rank, Version: version}))
	}
	return comms
}

// bare leaves out when the calls were made.
func bare(calls ...monitor.Call) []monitor.Call {
	for i := range calls {
		calls[i].Age, calls[i].Order = 0, 0
	}
	return calls
}

func TestCollectivesOfAllKindsShareOneCount(t *testing.T) {
	fromVersion(t, collective.Oldest, func(t *testing.T, version int) {
		c := harness.RankSpec{}.Spawn(t).OpenCommunicator(collective.Spec{ID: 0xa1b2c3, Name: "data \"parallel\" %s", Size: 8, Hosts: 2, Rank: 3, Version: version})
		for _, call := range []collective.Call{allReduce, allGather, {Op: "AllReduce"}, broadcast, {Op: "Reduce", Count: 5, Type: "Unknown", Peer: 7}} {
			c.Call(call)
		}
		got := c.Record()
		assert.IsIncreasing(t, []uint64{0, got.Calls[0].Order, got.Calls[1].Order, got.Calls[2].Order, got.Calls[3].Order})
		got.Calls, got.Digest = bare(got.Calls...), 0
		assert.Equal(t, monitor.Communicator{
			ID: "a1b2c3", Name: "data \"parallel\" %s", Size: 8, Hosts: 2, Rank: 3, Called: 4, HidesEntry: version == 4,
			Calls: []monitor.Call{
				{Number: 1, Op: "AllReduce", Count: 1024, Type: "float32"},
				{Number: 2, Op: "AllGather", Count: 1024, Type: "int8"},
				{Number: 3, Op: "Broadcast", Count: 64, Type: "int8", Peer: 1},
				{Number: 4, Op: "Reduce", Count: 5, Type: "uint8", Peer: 7},
			},
		}, got)
	})
}

func TestRanksThatMayDifferAgree(t *testing.T) {
	fromVersion(t, collective.Oldest, func(t *testing.T, version int) {
		ranks := open(t, version, 2)
		symmetric, copied := allReduce, allGather
		symmetric.Way, copied.Way = collective.BySymmetricKernel, collective.ByCopyEngine
		ranks[0].Call(allGather)
		ranks[0].Call(broadcast)
		ranks[0].Call(allReduce, allGather, sendTo(5))
		ranks[1].Call(collective.Call{Op: "AllGather", Count: 512, Type: "ncclBfloat16"})
		ranks[1].Call(collective.Call{Op: "AllReduce"})
		ranks[1].Call(collective.Call{Op: "Broadcast", Count: 64, Type: "Unknown", Peer: 1})
		ranks[1].Call(receiveFrom(6), allGather, allReduce)
		for _, rank := range ranks {
			rank.Call(symmetric)
			rank.Call(copied)
		}
		first, second := ranks[0].Record(), ranks[1].Record()
		assert.Equal(t, map[int]uint64{4: 4, 5: 4, 6: 5, 7: 6}[version], first.Called)
		assert.Equal(t, bare(first.Calls...), bare(second.Calls...))
		assert.Equal(t, first.Digest, second.Digest)
		assert.Nil(t, first.Entered)
	})
}

func TestTheDigestKeepsADifferenceThatTheRecordHasDropped(t *testing.T) {
	reduce := collective.Call{Op: "Reduce", Count: 1024}
	histories := [][]collective.Call{
		{reduce, allGather}, {allGather, reduce}, {allReduce, allGather},
		{{Op: "Reduce", Count: 1025}, allGather}, {{Op: "Reduce", Count: 1024, Type: "ncclInt32"}, allGather}, {{Op: "Reduce", Count: 1024, Peer: 1}, allGather},
	}
	digests := map[uint32]bool{}
	for i, rank := range open(t, collective.Newest, len(histories), "NCCL_WEFT_GPU_TIMING=off") {
		rank.Call(histories[i][0])
		rank.Call(histories[i][1])
		rank.Run(allReduce, make([]time.Duration, 300)...)
		got := rank.Record()
		require.Len(t, got.Calls, 256)
		assert.Equal(t, []uint64{47, 302, 302, 0}, []uint64{got.Calls[0].Number, got.Calls[255].Number, got.Called, got.Sampled})
		digests[got.Digest] = true
	}
	assert.Len(t, digests, len(histories))
}

func TestACallThatIsConnectingIsEntered(t *testing.T) {
	fromVersion(t, 5, func(t *testing.T, version int) {
		c := open(t, version, 1)[0]
		c.Enter(sendTo(1))
		assert.Equal(t, []monitor.Call{{Op: "Send", Count: 64, Type: "float32", Peer: -1}}, bare(*c.Record().Entered))
		c.Enter(allGather, allReduce)
		time.Sleep(50 * time.Millisecond)
		got := c.Record()
		assert.InDelta(t, 5, got.Entered.Age, 5-0.03)
		assert.Equal(t, []monitor.Call{{Op: "AllGather", Count: 1024, Type: "int8"}}, bare(*got.Entered))
		assert.Zero(t, got.Called)
		assert.False(t, got.HidesEntry)

		c.Do(collective.Step{Action: collective.Return})
		got = c.Record()
		assert.True(t, got.Entered == nil && got.HidesEntry, "a call that has returned may never be launched")

		c.Launch()
		got = c.Record()
		assert.True(t, got.Entered == nil && !got.HidesEntry)
		assert.EqualValues(t, 2, got.Called)
	})
}

func TestAGroupHasOneOrderOnAllCommunicators(t *testing.T) {
	process := harness.RankSpec{}.Spawn(t)
	alone := process.OpenCommunicator(collective.Spec{ID: 1, Size: 1})
	first, second := process.OpenCommunicator(collective.Spec{ID: 2, Size: 2}), process.OpenCommunicator(collective.Spec{ID: 3, Size: 2})
	alone.Enter(sendTo(0), receiveFrom(0), allReduce)
	second.Enter(allReduce)
	first.Call(allReduce)
	first.Call(allReduce)
	order := second.Record().Calls[0].Order
	assert.Equal(t, []uint64{order, order + 1}, []uint64{first.Record().Calls[0].Order, first.Record().Calls[1].Order})
	assert.Len(t, process.Snapshots()[0].Communicators, 2, "a communicator of one rank waits for nobody")
	alone.Finalize()
}

func TestSendsAndReceivesAreCountedForEachPeer(t *testing.T) {
	fromVersion(t, collective.Oldest, func(t *testing.T, version int) {
		c := open(t, version, 1)[0]
		var allToAll []collective.Call
		for peer := range c.Size {
			allToAll = append(allToAll, sendTo(peer), receiveFrom(peer))
		}
		c.Call(allToAll...)
		c.Call(sendTo(7), collective.Call{Op: "Send", Peer: 3})
		got := c.Record()
		require.Len(t, got.Exchanges, 2)
		many, one := got.Exchanges[0], got.Exchanges[1]
		assert.Equal(t, []int{1, 6, 7, 7}, []int{many.First, many.Last, one.First, one.Last})
		assert.Equal(t, []monitor.Call{
			{Number: 1, Op: "Send", Count: 64, Type: "float32", Peer: 1}, {Number: 1, Op: "Recv", Count: 64, Type: "float32", Peer: 1},
			{Number: 2, Op: "Send", Count: 64, Type: "float32", Peer: 7}, {Number: 1, Op: "Recv", Count: 64, Type: "float32", Peer: 7},
		}, bare(many.Send, many.Receive, one.Send, one.Receive))
		assert.Zero(t, got.Called)
	})
}

func TestAReplayIsACallAndACaptureIsNot(t *testing.T) {
	fromVersion(t, 5, func(t *testing.T, version int) {
		ranks := open(t, version, 3)
		shown, eager, hidden := ranks[0], ranks[1], ranks[2]
		shown.Capture(true, allReduce, sendTo(4))
		hidden.Capture(false, allReduce)
		assert.Zero(t, shown.Record().Called)
		for range 3 {
			shown.Replay()
			eager.Call(allReduce)
			hidden.Replay()
		}
		got := shown.Record()
		assert.Equal(t, []uint64{3, 3}, []uint64{got.Called, got.Exchanges[0].Send.Number})
		assert.Equal(t, eager.Record().Digest, got.Digest)
		assert.False(t, got.Incomplete)
		assert.True(t, hidden.Record().Incomplete)
		assert.Zero(t, hidden.Record().Called)

		shown.Capture(true, broadcast)
		assert.Equal(t, version >= 6, shown.Record().Incomplete, "these releases show no broadcast's replay")
	})
}

func TestAReplayCanBeTheLastCall(t *testing.T) {
	c := open(t, collective.Newest, 1)[0]
	c.Capture(true, allReduce)
	c.Call(sendTo(1))
	time.Sleep(30 * time.Millisecond)
	c.Replay()
	got := c.Record()
	assert.Equal(t, "AllReduce", got.LastCall().Op)
}

func TestTheOldestTableNoticesReplays(t *testing.T) {
	c := open(t, 4, 1)[0]
	c.Call(allReduce)
	c.Call(allReduce, allGather)
	assert.False(t, c.Record().Incomplete)
	c.Capture(true, allReduce)
	c.Replay()
	c.Replay()
	assert.True(t, c.Record().Incomplete, "the host's other ranks may see none of them")
}

func TestKernelEventsShowHowFarTheGPUIs(t *testing.T) {
	fromVersion(t, collective.Oldest, func(t *testing.T, version int) {
		c := open(t, version, 1, timeAll)[0]
		c.Run(allGather, slices.Repeat([]time.Duration{time.Millisecond}, 99)...)
		c.Call(allReduce, receiveFrom(1))
		for _, step := range []struct {
			want monitor.Progress
			next func()
		}{{monitor.Queued, c.Begin}, {monitor.Begun, func() { c.End(time.Second) }}, {monitor.Ended, func() {}}} {
			got := c.Record()
			assert.Equal(t, []monitor.Progress{step.want, step.want}, []monitor.Progress{got.Calls[len(got.Calls)-1].GPU, got.Exchanges[0].Receive.GPU})
			step.next()
		}
		got := c.Record()
		assert.Equal(t, []uint64{100, 100}, []uint64{got.Finished, got.Sampled})
		assert.InDelta(t, 1.099, got.SampledSeconds, 1e-9)
		assert.Len(t, got.Calls, 4)
		require.Len(t, got.Samples, 64)
		assert.InDelta(t, 1, got.Samples[63].Seconds, 1e-10)

		c.Capture(false, allReduce)
		c.Replay()
		c.End(time.Second)
		assert.EqualValues(t, 101, c.Record().Finished, "with kernel events, every rank sees replays")
	})
}

func TestOpenNetworkOperationsShowThatARankWaits(t *testing.T) {
	fromVersion(t, collective.Oldest, func(t *testing.T, version int) {
		c := harness.RankSpec{}.Spawn(t).OpenCommunicator(collective.Spec{ID: 1, Size: 2, Version: version, UsesNetwork: true})
		assert.False(t, c.Record().Idle)
		c.Call(allReduce)
		time.Sleep(50 * time.Millisecond)
		c.Call(sendTo(1))
		got := c.Record()
		assert.Greater(t, got.Busy, got.Exchanges[0].Send.Age+0.03, "a later call is no progress")

		c.End(0)
		got = c.Record()
		assert.Less(t, got.Busy, got.Calls[0].Age-0.03)
		assert.False(t, got.Idle)

		c.End(0)
		got = c.Record()
		assert.True(t, got.Idle && got.Busy == 0)
	})
}

func TestARecordIsWholeWhileCallsGoOn(t *testing.T) {
	rank := harness.RankSpec{Env: []string{timeAll}}.Spawn(t)
	c, stop := rank.OpenCommunicator(collective.Spec{ID: 1, Size: 2, UsesNetwork: true}), make(chan struct{})
	var calling sync.WaitGroup
	defer calling.Wait()
	defer close(stop)
	c.Run(allReduce, time.Second)
	calling.Go(func() {
		for {
			select {
			case <-stop:
				return
			default:
				c.Run(allReduce, slices.Repeat([]time.Duration{time.Second}, 100)...)
			}
		}
	})
	for seen := map[uint64]bool{}; len(seen) < 30; {
		got := c.Record()
		seen[got.Called] = true
		for i, call := range got.Calls {
			require.Equal(t, got.Called-uint64(len(got.Calls)-1-i), call.Number)
		}
		require.Equal(t, got.Finished, got.Sampled)
		require.InDelta(t, got.Sampled, got.SampledSeconds, 1e-6)
	}
}

func numbers(samples []monitor.Sample) (all []uint64) {
	for _, sample := range samples {
		all = append(all, sample.Number)
	}
	return all
}

func TestRanksTimeTheSameFewCalls(t *testing.T) {
	const calls = 8000
	busy, quiet := harness.RankSpec{}.Spawn(t), harness.RankSpec{}.Spawn(t)
	other := busy.OpenCommunicator(collective.Spec{ID: 5, Size: 2})
	first, second := busy.OpenCommunicator(collective.Spec{ID: 6, Size: 2}), quiet.OpenCommunicator(collective.Spec{ID: 6, Size: 2, Rank: 1})
	for range 10 {
		first.Run(allReduce, slices.Repeat([]time.Duration{time.Millisecond}, calls/10)...)
		first.Run(sendTo(1), time.Second)
		other.Run(allReduce, time.Second, time.Second, time.Second)
	}
	second.Run(allReduce, slices.Repeat([]time.Duration{2 * time.Millisecond}, calls)...)

	got := first.Record()
	assert.Equal(t, numbers(second.Record().Samples), numbers(got.Samples))
	assert.InDelta(t, 200, got.Sampled, 40, "87 of the first 1,024, and then one in 64")
	assert.InDelta(t, float64(got.Sampled)/1000, got.SampledSeconds, 1e-6)
	assert.Equal(t, got.Samples[63].Number, got.Finished)
	assert.Empty(t, got.Calls[len(got.Calls)-1].GPU)
	for period := uint64(2); period <= 128; period++ {
		places := map[uint64]bool{}
		for _, number := range numbers(got.Samples) {
			places[number%period] = true
		}
		assert.Greater(t, len(places), int(min(period, 48)/2), "a step of %d calls", period)
	}
}

func TestFirstCallsAndLargeCallsAreAllTimed(t *testing.T) {
	fromVersion(t, 5, func(t *testing.T, version int) {
		c := open(t, version, 1)[0]
		c.Run(allReduce, make([]time.Duration, 30)...)
		c.Run(collective.Call{Op: "AllReduce", Count: 64 << 20}, make([]time.Duration, 100)...)
		assert.EqualValues(t, 129, c.Record().Sampled)
	})
}

func TestTimingResumesAfterTheHostHasRunFarAhead(t *testing.T) {
	c := open(t, collective.Newest, 1)[0]
	for range 20 {
		c.Call(allReduce)
	}
	assert.Zero(t, c.Record().Finished)
	for n := range 20 {
		c.End(time.Duration(n+1) * time.Second)
	}
	c.Run(allReduce, 21*time.Second, 0)
	got := c.Record()
	assert.Len(t, got.Samples, 17)
	for _, sample := range got.Samples {
		assert.InDelta(t, sample.Number, sample.Seconds, 1e-6)
	}
}
