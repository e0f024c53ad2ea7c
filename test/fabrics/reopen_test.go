package fabrics

import (
	"bytes"
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/sys"
	"weft/test/internal/harness"
)

// deliver moves a message and a piece, and checks the piece's bytes.
func (b *selfLane) deliver(sink []byte, to transport.Region) {
	clear(sink)
	clear(b.seen[:])
	b.await(transport.Up, 1)
	b.post(func() error { return b.sender.Send(1, b.source[:100], b.from) })
	b.post(func() error { return b.sender.Write(2, b.source, b.from, to.Target(), 0) })
	b.await(transport.Completed, 2)
	b.await(transport.Received, 1)
	b.await(transport.Landed, 1)
	require.True(b.t, bytes.Equal(b.source, sink), "the bytes are wrong")
}

// closeLane ends the lane as the engine does after a failure.
func (b *selfLane) closeLane() {
	if sharer, shared := b.receiver.(transport.Sharer); shared {
		sharer.FenceOnClose()
	}
	require.NoError(b.t, errors.Join(b.sender.Close(), b.receiver.Close(), b.Close()))
}

func (b *selfLane) reopenLane(rail transport.Rail) {
	var err error
	b.Lane, err = rail.OpenLane()
	require.NoError(b.t, err)
	b.connect()
}

// footprint returns the process's open descriptors and the size of its address space, in MiB.
func footprint(t *testing.T) (descriptors, mapped int) {
	open, err := os.ReadDir("/proc/self/fd")
	require.NoError(t, err)
	statm, err := os.ReadFile("/proc/self/statm")
	require.NoError(t, err)
	pages, err := strconv.Atoi(strings.Fields(string(statm))[0])
	require.NoError(t, err)
	return len(open), pages * os.Getpagesize() / mib
}

func TestRegionsOutliveTheirLane(t *testing.T) {
	for name, c := range map[string]struct {
		provider string
		shape    config.OFIEndpoint
		env      []string
	}{
		"connected tcp": {"tcp", config.EndpointConnected, nil},
		"shared tcp":    {"tcp", config.EndpointShared, nil},
		"efa":           {"efa", config.EndpointShared, efaEnv(t)},
		"cxi":           {"cxi", config.EndpointShared, layer(t).Env(harness.CXI)},
		"opx":           {"opx", config.EndpointShared, layer(t).Env(harness.OPX)},
	} {
		t.Run(name, func(t *testing.T) {
			isolate(t, append(c.env, spoilFreedMemory), func() {
				rail := openRail(t, c.provider, c.shape, config.TransferAuto)
				b := newSelfLaneOn(t, rail)
				target := b.to.Target()
				b.deliver(b.sink, b.to)

				b.closeLane()
				assert.Zero(t, counts(t).EndpointsOpen)
				late, err := sys.Map(mib)
				require.NoError(t, err)
				lateRegion, err := rail.Register(transport.Memory{Bytes: late, Writable: true})
				require.NoError(t, err, "with no lane open")
				lateTarget := lateRegion.Target()
				b.reopenLane(rail)
				b.deliver(late, lateRegion)
				assert.Equal(t, lateTarget, lateRegion.Target())

				b.closeLane()
				b.reopenLane(rail)
				b.deliver(b.sink, b.to)
				assert.Equal(t, target, b.to.Target())
				require.NoError(t, lateRegion.Close())
			})
		})
	}
}

func TestReopenedLanesLeakNothing(t *testing.T) {
	for name, env := range map[string][]string{"tcp": nil, "cxi": layer(t).Env(harness.CXI)} {
		t.Run(name, func(t *testing.T) {
			// Each new thread would otherwise reserve 64 MiB for its own heap.
			isolate(t, append(env, "GLIBC_TUNABLES=glibc.malloc.arena_max=1"), func() {
				rail := openRail(t, name, config.EndpointAuto, config.TransferAuto)
				b := newSelfLaneOn(t, rail)
				cycle := func() {
					b.closeLane()
					b.reopenLane(rail)
					b.deliver(b.sink, b.to)
				}
				b.deliver(b.sink, b.to)
				cycle()
				descriptors, mapped := footprint(t)
				regions := counts(t).RegionsOpen
				const cycles = 100
				for range cycles {
					cycle()
				}
				descriptorsNow, mappedNow := footprint(t)
				assert.Equal(t, descriptors, descriptorsNow)
				assert.Less(t, mappedNow-mapped, 3*cycles/2, "MiB; a lane maps 2 or more")
				assert.Equal(t, regions, counts(t).RegionsOpen)
			})
		})
	}
}

// A lane fails when a fence has ended its endpoint, and no successor can be opened.
func TestFailedLaneIsReplaced(t *testing.T) {
	isolate(t, []string{spoilFreedMemory}, func() {
		rail := openRail(t, "tcp", config.EndpointShared, config.TransferAuto)
		b := newSelfLaneOn(t, rail)
		b.deliver(b.sink, b.to)
		unanswered := b.unansweredPath()

		var limit unix.Rlimit
		require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Max: limit.Max}))
		require.NoError(t, fence(unanswered))
		_, err := b.Poll(b.events[:])
		require.Error(t, err)
		b.closeLane()
		_, err = rail.OpenLane()
		require.Error(t, err, "there are still no descriptors")

		require.NoError(t, unix.Setrlimit(unix.RLIMIT_NOFILE, &limit))
		b.reopenLane(rail)
		b.deliver(b.sink, b.to)
	})
}
