package fabrics

// These tests reach beneath the engine, for what NCCL's calls cannot show.

import (
	"bytes"
	"cmp"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/ofi"
	"weft/test/internal/harness"
)

// selfLane is a lane with a path to itself.
type selfLane struct {
	transport.Lane
	t                *testing.T
	sender, receiver transport.Path
	source, sink     []byte
	from, to         transport.Region

	events [8]transport.Event
	seen   [transport.Landed + 1]int
	last   [transport.Landed + 1]transport.Event
}

func openRail(t *testing.T, provider string, shape config.OFIEndpoint, transfer config.OFITransfer) transport.Rail {
	settings, _, err := config.Load(os.LookupEnv)
	require.NoError(t, err)
	settings.Provider, settings.OFIEndpoint, settings.OFITransfer = cmp.Or(provider, settings.Provider), shape, transfer
	interfaces, _, err := netif.Choose(settings)
	require.NoError(t, err)
	backend, err := ofi.Open(ofi.Config{Settings: settings, Interfaces: interfaces, SharedOverTCP: true})
	require.NoError(t, err)
	return backend.Rails[0]
}

func newSelfLane(t *testing.T) *selfLane {
	return newSelfLaneOn(t, openRail(t, "", config.EndpointAuto, config.TransferAuto))
}

func newSelfLaneOn(t *testing.T, rail transport.Rail) *selfLane {
	b := &selfLane{t: t}
	memory, err := sys.Map(2 * mib)
	require.NoError(t, err)
	b.source, b.sink = memory[:mib], memory[mib:]
	fillNoise(b.source)
	b.from, err = rail.Register(transport.Memory{Bytes: b.source})
	require.NoError(t, err)
	b.to, err = rail.Register(transport.Memory{Bytes: b.sink, Writable: true})
	require.NoError(t, err)
	b.Lane, err = rail.OpenLane()
	require.NoError(t, err)
	b.connect()
	t.Cleanup(func() {
		assert.NoError(t, errors.Join(b.sender.Close(), b.receiver.Close(), b.Close(), rail.Close(), b.from.Close(), b.to.Close()))
		assert.Zero(t, counts(t).EndpointsOpen+counts(t).RegionsOpen)
	})
	return b
}

func (b *selfLane) connect() {
	var err error
	b.sender, err = b.NewPath(transport.PathSpec{ID: 1, Dials: true})
	require.NoError(b.t, err)
	b.receiver, err = b.NewPath(transport.PathSpec{ID: 2})
	require.NoError(b.t, err)
	require.NoError(b.t, errors.Join(b.receiver.Connect(b.sender.Offer()), b.sender.Connect(b.receiver.Offer())))
}

// poll, post and await must not allocate.
func (b *selfLane) poll() {
	count, err := b.Poll(b.events[:])
	if err != nil {
		b.t.Fatal(err)
	}
	for _, event := range b.events[:count] {
		b.seen[event.Kind]++
		b.last[event.Kind] = event
	}
}

func (b *selfLane) post(try func() error) {
	err := try()
	for ; errors.Is(err, transport.ErrBusy); err = try() {
		b.poll()
	}
	if err != nil {
		b.t.Fatal(err)
	}
}

func (b *selfLane) await(kind transport.EventKind, count int) {
	for deadline := time.Now().Add(timeout); b.seen[kind] < count; b.poll() {
		if time.Now().After(deadline) {
			b.t.Fatalf("%d of %d events of kind %d came", b.seen[kind], count, kind)
		}
	}
}

func TestWarmTransfersDoNotAllocate(t *testing.T) {
	check := func(t *testing.T) {
		b, rounds := newSelfLane(t), 0
		round := func() {
			const burst = 8 // so that some overtake others
			for range burst {
				b.post(func() error { return b.sender.Send(1, b.source[:100], b.from) })
				b.post(func() error { return b.sender.Write(2, b.source[:4*kib], b.from, b.to.Target(), 0) })
			}
			rounds += burst
			b.await(transport.Completed, 2*rounds)
			b.await(transport.Received, rounds)
			b.await(transport.Landed, rounds)
		}
		for range 100 {
			round()
		}
		assert.Zero(t, testing.AllocsPerRun(100, round))
	}
	onEachProvider(t, nil, check)
	t.Run("real efa", func(t *testing.T) { isolate(t, efaEnv(t), func() { check(t) }) })
}

func TestTaggedPieceOutsideItsRegion(t *testing.T) {
	isolate(t, layer(t).Env(harness.CXI), func() {
		b := newSelfLane(t)
		good := b.to.Target()
		for i, target := range []wire.Target{{Key: good.Key, Address: 1}, {Key: good.Key, Address: 1<<64 - 1}, {Key: good.Key + 1}, b.from.Target()} {
			b.post(func() error { return b.sender.Write(1, b.source, b.from, target, 0) })
			b.await(transport.Down, i+1)
			b.await(transport.Completed, i+1)
			require.ErrorContains(t, b.last[transport.Down].Err, "no writable region")
			require.NoError(t, errors.Join(b.sender.Close(), b.receiver.Close()))
			b.connect()
		}
		assert.Equal(t, len(b.sink), bytes.Count(b.sink, []byte{0}))

		b.post(func() error { return b.sender.Write(1, b.source, b.from, good, 7) })
		b.await(transport.Landed, 1)
		assert.Equal(t, transport.Event{Kind: transport.Landed, Path: 2, Piece: 7, Length: mib}, b.last[transport.Landed])
		assert.EqualValues(t, 1, counts(t).EndpointsOpened)
	})
}

// withWrongSecret spoils an offer, so that its endpoint ignores whoever uses it.
func withWrongSecret(offer []byte) []byte { return slices.Concat([]byte{^offer[0]}, offer[1:]) }

func TestBadOffers(t *testing.T) {
	isolate(t, layer(t).Env(harness.OPX), func() {
		b := newSelfLane(t)
		offer := b.receiver.Offer()
		stranger, err := b.NewPath(transport.PathSpec{ID: 3, Dials: true})
		require.NoError(t, err)
		require.ErrorContains(t, stranger.Connect(offer[:5]), "malformed")
		require.ErrorContains(t, stranger.Connect(slices.Concat(offer, make([]byte, 300))), "malformed")
		require.ErrorContains(t, stranger.Connect(offer[:len(offer)-1]), "same libfabric release")

		// A message with the wrong secret takes no place in the path's order.
		require.NoError(t, stranger.Connect(withWrongSecret(offer)))
		b.post(func() error { return stranger.Send(1, b.source[:10], b.from) })
		b.await(transport.Completed, 1)
		b.post(func() error { return b.sender.Send(1, b.source[:20], b.from) })
		b.await(transport.Received, 1)
		assert.Len(t, b.last[transport.Received].Message, 20)
		require.NoError(t, stranger.Close())
	})
}

// libfabric's tcp keeps an accepted socket when its endpoint closes, and uses the
// freed endpoint once the caller sends. The strict layer runs over tcp too.
func TestEndpointIsReplacedWhileAPeerConnects(t *testing.T) {
	for provider, env := range map[string][]string{"opx": layer(t).Env(harness.OPX), "tcp": nil, "tcp;ofi_rxm": nil} {
		t.Run(provider, func(t *testing.T) {
			isolate(t, append(env, spoilFreedMemory), func() {
				b := newSelfLaneOn(t, openRail(t, provider, config.EndpointShared, config.TransferWrite))
				route := b.sender.Route()
				_, address, _ := strings.Cut(route, "://")
				caller, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
				require.NoError(t, err)
				b.replaceEndpoint()
				require.NotEqual(t, route, b.sender.Route())
				require.NoError(t, caller.Close())

				b.post(func() error { return b.sender.Write(1, b.source, b.from, b.to.Target(), 0) })
				b.await(transport.Landed, 1)
				assert.True(t, bytes.Equal(b.source, b.sink), "the bytes are wrong")
			})
		})
	}
}

func (b *selfLane) unansweredPath() transport.Path {
	unanswered, err := b.NewPath(transport.PathSpec{ID: 3})
	require.NoError(b.t, err)
	require.NoError(b.t, unanswered.Connect(withWrongSecret(b.receiver.Offer())))
	return unanswered
}

func fence(path transport.Path) error {
	path.(transport.Sharer).FenceOnClose()
	return path.Close()
}

// replaceEndpoint fences a path that nobody answers, and connects the selfLane to the new endpoint.
func (b *selfLane) replaceEndpoint() {
	require.NoError(b.t, errors.Join(fence(b.unansweredPath()), b.sender.Close(), b.receiver.Close()))
	b.connect()
}

// sharedLock stands for the engine's, and for another thread that gets it whenever it is free.
type sharedLock struct{ whenFree func() }

func (*sharedLock) Lock()     {}
func (l *sharedLock) Unlock() { l.whenFree() }

func TestAFenceHoldsUpNoOtherPath(t *testing.T) {
	isolate(t, efaEnv(t), func() {
		b := newSelfLaneOn(t, openRail(t, "efa", config.EndpointAuto, config.TransferAuto))
		lock := &sharedLock{func() {}}
		b.Lane.(transport.LockSharer).ShareLock(lock)
		unanswered, delivered := b.unansweredPath(), false
		lock.whenFree = func() {
			lock.whenFree = func() {}
			b.deliver(b.sink, b.to)
			delivered = true
		}
		require.NoError(t, fence(unanswered))
		assert.True(t, delivered)
		b.await(transport.Down, 2) // so that was before the endpoint ended
	})
}

// The engine refuses a peer whose transport has another name.
func TestTransportsThatCannotTalkDiffer(t *testing.T) {
	isolate(t, nil, func() {
		names := map[string]bool{}
		rails := []transport.Rail{openRail(t, "tcp", config.EndpointConnected, config.TransferAuto)}
		for _, provider := range []string{"tcp", "tcp;ofi_rxm", "shm"} {
			for _, transfer := range []config.OFITransfer{config.TransferWrite, config.TransferTagged} {
				if provider != "tcp;ofi_rxm" || transfer == config.TransferWrite {
					rails = append(rails, openRail(t, provider, config.EndpointShared, transfer))
				}
			}
		}
		for _, rail := range rails {
			names[rail.Info().Transport] = true
			require.NoError(t, rail.Close())
		}
		assert.Len(t, names, len(rails))
	})
}
