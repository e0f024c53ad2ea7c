package endpoint_test

import (
	"errors"
	"math"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
	"weft/internal/control"
	"weft/internal/log"
	"weft/internal/wire"
)

// liveDevice is a device of an engine with its own threads and the real control channel.
func liveDevice(t testing.TB, network *memnet.Network, workers int) *endpoint.Device {
	t.Helper()
	quiet := log.Logger(func(log.Level, string) {})
	panicked := func(err error) { t.Error(err) }
	rail := network.NewRail(transport.RailInfo{Name: "mem", CopiesOnCPU: true, SyscallPerPost: true, KernelRoutes: true, PieceSize: 16 << 10})
	engine := endpoint.New(endpoint.Config{
		Host: "here", Workers: workers, Failover: true, Log: quiet, Guard: panicked,
		ConnectTimeout: time.Minute, OutageTimeout: time.Minute, StallTimeout: time.Minute,
		Channel: func(host control.Host) control.Channel {
			return control.NewNode(control.Config{
				Identity: wire.Identity{Versions: wire.Spoken()}, Addresses: []netip.Addr{netip.MustParseAddr("127.0.0.1")},
				DialTimeout: time.Minute, OutageTimeout: time.Minute, Log: quiet, Guard: panicked,
			}, host)
		},
	}, []endpoint.DeviceSpec{{Rails: []transport.Rail{rail}}})
	t.Cleanup(func() { assert.NoError(t, engine.Close()) })
	return engine.Devices()[0]
}

func TestThreadsShareADeviceWhilePathsBreak(t *testing.T) {
	network := memnet.New(memnet.Options{})
	from, to := liveDevice(t, network, 2), liveDevice(t, network, 3)
	deadline := time.Now().Add(2 * time.Minute)
	var ranks sync.WaitGroup
	rank := func(seed uint64, done func() bool, step func(*rand.Rand) error) {
		random := rand.New(rand.NewPCG(seed, 0))
		for !done() {
			if err := step(random); err != nil || time.Now().After(deadline) {
				t.Errorf("the traffic failed or hangs: %v", err)
				return
			}
			runtime.Gosched()
		}
	}
	for seed := range uint64(4) {
		random := rand.New(rand.NewPCG(seed, 1))
		sizes := make([]int, 400)
		for i := range sizes {
			sizes[i] = random.IntN(2 << random.IntN(18))
		}
		flow, err := newTraffic(from, to, random, plan{tags: 3, slack: 100, sizes: sizes})
		require.NoError(t, err)
		ranks.Go(func() { rank(seed, flow.sent, flow.stepSender) })
		ranks.Go(func() {
			broken := 0
			rank(seed, func() bool { return flow.received == len(sizes) }, func(random *rand.Rand) error {
				if flow.received > 100*(broken+1) {
					broken++
					network.Break(random.IntN)
				}
				return flow.stepReceiver(random)
			})
			assert.NoError(t, flow.checkNoLateWrite())
		})
	}
	ranks.Wait()
}

func TestAWarmMessageAllocatesNothing(t *testing.T) {
	for _, size := range []int{8, wire.MaxSmall, 512 << 10} {
		s := liveComm(t, size)
		var sizes [endpoint.MaxGroup]int32
		var failure error
		group := []endpoint.Posting{{Buffer: s.inBuffer, Data: s.landing}}
		exchange := func() {
			in, recvErr := s.receiver.Receive(group)
			out, sendErr := s.sender.Send(s.outBuffer, s.sources, 0)
			for sent, received := false, false; (!sent || !received) && sendErr == nil && recvErr == nil; {
				if !received {
					_, received, recvErr = s.receiver.Test(in, &sizes)
				}
				if !sent {
					_, sent, sendErr = s.sender.Test(out)
				}
			}
			failure = errors.Join(failure, sendErr, recvErr)
		}
		// Timers allocate now and then. Whatever messages allocate is in every batch.
		fewest := math.Inf(1)
		for tries := 0; tries < 200 && fewest > 0; tries++ {
			fewest = min(fewest, testing.AllocsPerRun(1, func() {
				for range 32 {
					exchange()
				}
			}))
		}
		require.NoError(t, failure)
		assert.Zero(t, fewest, "%d bytes", size)
	}
}

func liveComm(t *testing.T, size int) *traffic {
	t.Helper()
	network, random := memnet.New(memnet.Options{NoCopy: true}), rand.New(rand.NewPCG(1, 1))
	flow, err := newTraffic(liveDevice(t, network, 0), liveDevice(t, network, 0), random, plan{sizes: []int{size}})
	require.NoError(t, err)
	require.NoError(t, flow.connect(random, runtime.Gosched))
	return flow
}
