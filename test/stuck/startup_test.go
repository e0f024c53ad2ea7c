package stuck

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/collective"
	"weft/test/internal/harness"
)

var pair = collective.Spec{ID: 0xfeed, Size: 2}

func TestTheProfilerAloneStartsNoNetwork(t *testing.T) {
	rank := harness.RankSpec{Env: []string{"NCCL_NET=Socket", "NCCL_SOCKET_IFNAME=missing0"}}.Spawn(t)
	rank.OpenCommunicator(pair).Call(allReduce)
	snapshots := rank.Snapshots()
	require.Len(t, snapshots, 1)
	assert.Empty(t, snapshots[0].Rails)
	assert.Empty(t, rank.Getenv("NCCL_PROTO"))
	assert.Len(t, snapshots[0].Communicators, 1)
}

func TestTheProfilerAloneNamesABadSetting(t *testing.T) {
	rank := harness.RankSpec{Env: []string{"NCCL_WEFT_GPU_TIMING=most"}}.Spawn(t)
	c := rank.OpenCommunicator(pair)
	rank.WarnedOnce(`NCCL_WEFT_GPU_TIMING="most"`, "sample, all or off")
	c.Run(allReduce, 0, 0)
	assert.EqualValues(t, 1, c.Record().Sampled)
}

func TestTheNetworkAndTheProfilerShareASnapshotWhicheverIsFirst(t *testing.T) {
	early, late := harness.RankSpec{}.Start(t), harness.RankSpec{}.Spawn(t)
	early.OpenCommunicator(pair)
	late.OpenCommunicator(collective.Spec{ID: pair.ID, Size: 2, Rank: 1})
	late.Init()
	send, receive := harness.Connect(t, early, late)
	harness.Transfer(t, send, receive, 1000)
	for _, rank := range []*harness.Rank{early, late} {
		snapshots := rank.Snapshots()
		require.Len(t, snapshots, 1)
		assert.Len(t, snapshots[0].Communicators, 1)
		assert.Equal(t, 1, snapshots[0].Comms)
	}
	send.Close()
	receive.Close()
}

func TestTheProfilerWorksFromASecondCopy(t *testing.T) {
	rank := harness.RankSpec{}.Start(t)
	rank.Library = harness.CopyLibrary(t, harness.PlainLibrary(t))
	c := rank.OpenCommunicator(pair)
	c.Call(allReduce)
	assert.Len(t, rank.Snapshots(), 2)
	assert.EqualValues(t, 1, c.Record().Called)
}

func TestARecordStartsAfreshAfterTheLibraryIsClosed(t *testing.T) {
	rank := harness.RankSpec{Env: []string{timeAll}}.Spawn(t)
	aborted := rank.OpenCommunicator(collective.Spec{ID: 1, Size: 4096, UsesNetwork: true})
	aborted.Call(allReduce, sendTo(4095))
	aborted.Begin()
	aborted.Finalize()
	assert.Empty(t, rank.Snapshots()[0].Communicators)

	c := rank.OpenCommunicator(pair)
	aborted.End(0) // a proxy thread that communicators share outlives each of them
	got := c.Record()
	assert.Zero(t, got.Called+got.Finished)
	assert.Empty(t, got.Exchanges)
	assert.False(t, got.Idle)
}

func TestAnAbortInATimedLaunchSparesTheNextCommunicator(t *testing.T) {
	rank := harness.RankSpec{}.Spawn(t)
	aborted := rank.OpenCommunicator(collective.Spec{ID: 1, Size: 2})
	aborted.Enter(allReduce)
	aborted.Do(collective.Step{Action: collective.Abort})

	c := rank.OpenCommunicator(pair)
	c.Run(allReduce, time.Second, 0)
	assert.InDelta(t, 1, c.Record().SampledSeconds, 1e-6)
}
