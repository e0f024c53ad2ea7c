package verbs

// These tests reach beneath the plugin, for what NCCL's calls cannot show.

import (
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/ib"
	"weft/internal/config"
	"weft/internal/control"
	"weft/internal/host/netif"
	"weft/internal/log"
	"weft/internal/protocol"
	"weft/internal/wire"
)

func strictConfig(t *testing.T) ib.Config {
	settings, _, err := config.Load(os.LookupEnv)
	require.NoError(t, err)
	return ib.Config{
		Settings: settings, Host: "guest", Guard: func(err error) { t.Error(err) },
		Log: func(level log.Level, line string) { assert.Equal(t, log.Info, level, line) },
	}
}

// end is a lane with one registered buffer.
type end struct {
	transport.Lane
	memory []byte
	region transport.Region
	events [8]transport.Event
	counts [transport.Landed + 1]int
}

func openEnds(t *testing.T) (ends []*end) {
	backend, err := ib.Open(strictConfig(t))
	require.NoError(t, err)
	for _, rail := range backend.Rails {
		ends = append(ends, openEnd(t, rail))
	}
	return ends
}

// poll counts the events of one path. It must not allocate.
func (e *end) poll(t *testing.T, id transport.PathID) {
	count, err := e.Poll(e.events[:])
	if err != nil {
		t.Fatal(err)
	}
	for _, event := range e.events[:count] {
		if event.Path == id {
			e.counts[event.Kind]++
		}
	}
}

func newPaths(t *testing.T, id transport.PathID, from, to *end) (sender, receiver transport.Path) {
	sender, err := from.NewPath(transport.PathSpec{ID: id, Dials: true})
	require.NoError(t, err)
	receiver, err = to.NewPath(transport.PathSpec{ID: id})
	require.NoError(t, err)
	return sender, receiver
}

func join(t *testing.T, path, other transport.Path) {
	require.NoError(t, path.(transport.Preparer).Prepare(other.Offer()))
	require.NoError(t, path.Connect(other.Offer()))
}

func TestPathsReuseALaneAllocateNothingAndCloseCleanly(t *testing.T) {
	process{env: []string{"NCCL_IB_HCA=rxe0,rxe1b"}}.run(t, func() {
		ends := openEnds(t)
		a, b, unreachable := ends[0], ends[1], ends[2]

		// Paths are closed with full queues, using up the lane's slots several times over.
		for id := transport.PathID(1); id <= 12; id++ {
			sender, receiver := newPaths(t, id, a, b)
			join(t, receiver, sender)
			join(t, sender, receiver)
			a.counts, b.counts = [len(a.counts)]int{}, [len(b.counts)]int{}
			posted := 0
			for sender.Send(transport.OpID(posted+1), a.memory[:100], a.region) == nil {
				posted++
			}
			require.Greater(t, posted, 64)
			require.NoError(t, sender.(transport.Submitter).Submit())
			await(t, "a completion for each send", func() bool {
				a.poll(t, id)
				if a.counts[transport.Completed] < posted {
					b.poll(t, 0)
				}
				return a.counts[transport.Completed] >= posted
			})
			assert.Equal(t, posted, a.counts[transport.Completed])
			require.NoError(t, receiver.Close())
			require.NoError(t, sender.Close())
		}

		const id = 100
		sender, receiver := newPaths(t, id, a, b)
		join(t, receiver, sender)
		join(t, sender, receiver)
		a.counts, b.counts = [len(a.counts)]int{}, [len(b.counts)]int{}
		rounds, deadline := 0, time.Now().Add(timeout)
		assert.Zero(t, testing.AllocsPerRun(50, func() {
			rounds++
			if sender.Send(1, a.memory[:64], a.region) != nil || sender.Write(2, a.memory, a.region, b.region.Target(), 0) != nil ||
				sender.(transport.Submitter).Submit() != nil {
				t.Fatal("a post failed")
			}
			for (a.counts[transport.Completed] < 2*rounds || b.counts[transport.Landed] < rounds) && time.Now().Before(deadline) {
				a.poll(t, id)
				b.poll(t, id)
			}
		}), "allocations for each message")
		assert.Equal(t, rounds, b.counts[transport.Received], "nothing of a closed path reaches a new one")
		require.ErrorContains(t, receiver.(transport.Preparer).Prepare([]byte("short")), "malformed")
		require.NoError(t, receiver.Close())
		require.NoError(t, sender.Close())

		// Close overtakes a Prepare that waits for an address.
		sender, receiver = newPaths(t, id+1, a, unreachable)
		prepared := make(chan error)
		go func() { prepared <- sender.(transport.Preparer).Prepare(receiver.Offer()) }()
		time.Sleep(100 * time.Millisecond)
		require.NoError(t, sender.Close())
		require.ErrorContains(t, <-prepared, "closed")
		require.NoError(t, receiver.Close())
	})
}

func TestFlushReadsOnEachRailThatWrote(t *testing.T) {
	process{double: "nothing", env: []string{"NCCL_IB_HCA=", "NCCL_WEFT_GDR=on", "NCCL_IB_SPLIT_DATA_ON_QPS=1"}}.run(t, func() {
		c := strictConfig(t)
		backend, err := ib.Open(c)
		require.NoError(t, err)
		rails := backend.Rails
		engine := endpoint.New(endpoint.Config{
			Host: c.Host, ConnectTimeout: timeout, OutageTimeout: timeout, StallTimeout: timeout, Log: c.Log, Guard: c.Guard,
			Channel: func(host control.Host) control.Channel {
				return control.NewNode(control.Config{
					Identity: wire.Identity{Host: c.Host, Versions: wire.Spoken()}, Interfaces: []netif.Interface{{Addr: netip.MustParseAddr("127.0.0.1")}},
					DialTimeout: timeout, OutageTimeout: timeout, Log: c.Log, Guard: c.Guard,
				}, host)
			},
		}, []endpoint.DeviceSpec{{Rails: []transport.Rail{rails[0], rails[2]}}, {Rails: []transport.Rail{rails[1], rails[3]}}})
		defer func() { assert.NoError(t, engine.Close()) }()

		listener, handle, err := engine.Devices()[1].Listen(protocol.Terms{})
		require.NoError(t, err)
		var sender *endpoint.SendComm
		var receiver *endpoint.RecvComm
		await(t, "connect", func() bool {
			sender, err = engine.Devices()[0].Connect(&handle, transport.NoTrafficClass, protocol.Terms{})
			require.NoError(t, err)
			return sender != nil
		})
		await(t, "accept", func() bool {
			receiver, err = listener.Accept()
			require.NoError(t, err)
			return receiver != nil
		})
		source, destination := newGPUMemory(t, 64<<10), newGPUMemory(t, 64<<10)
		from, err := sender.Register(transport.Memory{Bytes: source.data, GPU: true})
		require.NoError(t, err)
		to, err := receiver.Register(transport.Memory{Bytes: destination.data, GPU: true})
		require.NoError(t, err)
		source.forbid(t)
		destination.forbid(t)

		group := []endpoint.Posting{{Buffer: to, Data: destination.data}}
		finish := func(request endpoint.Request, err error) {
			require.NoError(t, err)
			await(t, "a receive or flush", func() bool {
				_, done, err := receiver.Test(request, new([endpoint.MaxGroup]int32))
				require.NoError(t, err)
				return done
			})
		}
		var wrote []string
		await(t, "writes on both rails", func() bool {
			fill(source.view)
			send, err := sender.Send(from, source.data, 0)
			require.NoError(t, err)
			finish(receiver.Receive(group))
			await(t, "a send", func() bool {
				_, done, err := sender.Test(send)
				require.NoError(t, err)
				return done
			})
			finish(receiver.Flush(group))
			require.Equal(t, source.view, destination.view)
			recorded := takeCalls(t)
			wrote = distinct(append(wrote, calls(recorded.like(".* write-imm")).like(`rxe\d`)...))
			require.Equal(t, wrote, calls(recorded.like(".*b read")).like(`rxe\d`))
			return len(wrote) == 2
		})
	})
}
