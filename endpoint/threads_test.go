package endpoint_test

import (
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
	"weft/internal/host/netif"
	"weft/internal/log"
	"weft/internal/wire"
)

// liveDevice is a device of an engine with its own threads and the real control channel.
func liveDevice(t testing.TB, network *memnet.Network, workers int) (*endpoint.Device, *memnet.Rail) {
	t.Helper()
	quiet := log.Logger(func(log.Level, string) {})
	panicked := func(err error) { t.Error(err) }
	rail := network.NewRail(transport.RailInfo{Name: "mem", CopiesOnCPU: true, SyscallPerPost: true, KernelRoutes: true, MaxPiece: 16 << 10})
	engine := endpoint.New(endpoint.Config{
		Host: "here", Workers: workers, Failover: true, Log: quiet, Guard: panicked,
		ConnectTimeout: time.Minute, OutageTimeout: time.Minute, StallTimeout: time.Minute,
		Channel: func(host control.Host) control.Channel {
			return control.NewNode(control.Config{
				Identity: wire.Identity{Versions: wire.Spoken()}, Interfaces: []netif.Interface{{Addr: netip.MustParseAddr("127.0.0.1")}},
				DialTimeout: time.Minute, OutageTimeout: time.Minute, Log: quiet, Guard: panicked,
			}, host)
		},
	}, []endpoint.DeviceSpec{{Rails: []transport.Rail{rail}}})
	t.Cleanup(func() { assert.NoError(t, engine.Close()) })
	return engine.Devices()[0], rail
}

func TestThreadsShareADeviceWhilePathsBreakAndLanesFail(t *testing.T) {
	network := memnet.New(memnet.Options{})
	from, sendRail := liveDevice(t, network, 2)
	to, receiveRail := liveDevice(t, network, 3)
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
		flow, err := newTraffic(network, from, to, random, plan{tags: 3, slack: 100, sizes: sizes})
		require.NoError(t, err)
		ranks.Go(func() { rank(seed, flow.sent, flow.stepSender) })
		ranks.Go(func() {
			broken := 0
			rank(seed, func() bool { return flow.received == len(sizes) }, func(random *rand.Rand) error {
				if flow.received > 100*(broken+1) {
					switch broken++; broken {
					case 1:
						network.Break(random.IntN)
					case 2:
						sendRail.FailQueue(errNIC)
					default:
						receiveRail.FailQueue(errNIC)
					}
				}
				return flow.stepReceiver(random)
			})
			assert.NoError(t, flow.checkNoLateWrite())
		})
	}
	ranks.Wait()
}
