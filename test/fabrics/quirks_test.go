package fabrics

// The built library against what is awkward in cxi and opx, as the strict layer has it from their sources.

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// layeredRank is a rank on the strict layer.
type layeredRank struct {
	*harness.Rank
	state harness.StrictState
}

func startOnLayer(t *testing.T, env ...string) layeredRank {
	state, err := harness.NewStrictState(t.TempDir())
	require.NoError(t, err)
	return layeredRank{harness.RankSpec{Env: append(env, state.Env())}.Start(t), state}
}

func TestOPXOpensEachDeviceOnItsOwnAdapter(t *testing.T) {
	t.Parallel()
	for choice, devices := range map[string][]string{"default": {"hfi1_0", "hfi1_1"}, "1": {"hfi1_1"}, "numa:0:0,numa:1:1": {"hfi1_0"}} {
		t.Run(choice, func(t *testing.T) {
			r := startOnLayer(t, append(layer(t).Env(harness.OPX, "127.0.0.1", "127.0.0.2"), "FI_OPX_HFI_SELECT="+choice)...)
			require.Equal(t, devices, r.Devices)
			for device := range devices {
				recv := r.Listen(device)
				send := r.Dial(device, recv.Handle)
				harness.Succeed(t, send.Setup, recv.Setup)
				harness.Transfer(t, send, recv, mib)
			}
			assert.Equal(t, choice, r.Getenv("FI_OPX_HFI_SELECT"))
		})
	}
}

func TestOPXLeavesContextsForOtherProcesses(t *testing.T) {
	t.Parallel()
	r := startOnLayer(t, append(layer(t).Env(harness.OPX), "FI_PROVIDER=opx", "NCCL_WEFT_FAILOVER=0")...)
	for range 4 { // each of these ends an endpoint
		send, recv := harness.Connect(t, r.Rank, r.Rank)
		require.NoError(t, r.state.Inject(harness.CompletionFault{Kind: harness.DropCompletion, OnArrival: true, MinLength: mib}))
		require.True(t, harness.PollUntil(timeout, func() bool {
			happened, err := r.state.FaultHappened()
			return happened || err != nil
		}, recv.Message(mib), send.Message(mib)))
		recv.Close()
		send.Close()
	}
	listener := r.Listen(0)
	require.Error(t, harness.Attempt(t, r.Dial(0, listener.Handle).Setup, listener.Setup))
	assert.NotEmpty(t, harness.Containing(r.TakeWarnings(), "hfi1_0 is given up", "frees no endpoint's context"))
	seen, err := r.state.Counts()
	require.NoError(t, err)
	assert.EqualValues(t, 4, seen.EndpointsOpened)
}

func TestOPXWithNoFreeContext(t *testing.T) {
	t.Parallel()
	r := startOnLayer(t, append(layer(t).Env(harness.OPX), harness.StrictNoContext)...)
	r.WarnedOnce("no free context", "num_user_contexts")
	loopBack(t, r.Rank, kib) // over tcp
}

// The back end for verbs logs NCCL_IB_DISABLE, which shows whether it was tried.
func TestOPXComesBeforeVerbsOnOmniPath(t *testing.T) {
	t.Parallel()
	classes := t.TempDir()
	device := filepath.Join(classes, "infiniband/hfi1_0/device")
	require.NoError(t, os.MkdirAll(filepath.Join(device, "hfi1"), 0o755))
	require.NoError(t, os.Symlink("hfi1", filepath.Join(device, "driver")))
	const script = `mount --bind "$0" /sys/class && mount -t tmpfs none /dev && touch /dev/hfi1_0 && exec "$@"`
	for setting, triesVerbs := range map[string]bool{"NCCL_IB_HCA=": false, "NCCL_IB_HCA=hfi1_0": true} {
		t.Run(setting, func(t *testing.T) {
			r := harness.RankSpec{
				Host: harness.NewHost(t, "alpha"), Wrapper: []string{"unshare", "--mount", "sh", "-c", script, classes},
				Env: append(layer(t).Env(harness.OPX), "FI_PROVIDER=", "NCCL_SOCKET_IFNAME==lo", "NCCL_IB_DISABLE=1", setting),
			}.Start(t)
			assert.Len(t, r.Lines(nccl.LogInfo, "provider opx"), 1)
			assert.Equal(t, triesVerbs, len(r.Lines(nccl.LogInfo, "NCCL_IB_DISABLE")) > 0)
		})
	}
}

func TestCXIWhereUserfaultfdIsDenied(t *testing.T) {
	t.Parallel()
	denied := append(layer(t).Env(harness.CXI), harness.StrictNoUserfaultfd)
	t.Run("does without", func(t *testing.T) {
		r := startOnLayer(t, denied...)
		assert.Len(t, r.Lines(nccl.LogInfo, "provider cxi"), 1)
		assert.Len(t, r.Lines(nccl.LogInfo, "set FI_MR_CACHE_MONITOR=disabled: "), 1)
		loopBack(t, r.Rank, mib)
	})
	t.Run("blames the user's setting", func(t *testing.T) {
		r := startOnLayer(t, slices.Concat(denied, []string{"FI_MR_CACHE_MONITOR=userfaultfd"})...)
		assert.NotContains(t, r.WarnedOnce("FI_MR_CACHE_MONITOR=userfaultfd needs a system call"), "Slurm")
	})
}

// The layer refuses one post in 16, and such a receive waits for its header. opx shows that the count works.
func TestCXIPostsAReceiveWithItsGrant(t *testing.T) {
	const messages = 400
	for provider, within := range map[harness.Provider][2]uint64{harness.CXI: {0, messages / 4}, harness.OPX: {messages / 4, messages}} {
		t.Run(string(provider), func(t *testing.T) {
			isolate(t, layer(t).Env(provider), func() {
				r := startRank(t)
				p := r.newPair(mib)
				require.NoError(t, p.transfer())
				before := counts(t).Unexpected
				for i := range messages {
					size := []int{0, 8, 100_000, mib}[i%4]
					clear(p.sink)
					require.NoError(t, r.await(p.receiver.receive(p.sink), p.sender.send(p.source[:size])))
					require.True(t, bytes.Equal(p.source[:size], p.sink[:size]))
				}
				unexpected := counts(t).Unexpected - before
				assert.True(t, within[0] <= unexpected && unexpected <= within[1], "%d were unexpected", unexpected)
				t.Log(unexpected, "were unexpected")
			})
		})
	}
}
