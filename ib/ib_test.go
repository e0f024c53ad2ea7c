package ib

// What needs a device is tested in test/verbs.

import (
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/wire"
)

func TestDMABufOffsetFollowsThePageSize(t *testing.T) {
	const address = 0x7f00_0001_3100
	assert.EqualValues(t, 0x100, dmaBufOffset(address, 0, 4<<10))
	assert.EqualValues(t, 0x3100, dmaBufOffset(address, 0, 64<<10))
	assert.EqualValues(t, 0x2_3100, dmaBufOffset(address, 0x2_0000, 64<<10))
	assert.EqualValues(t, 0x2_3100, dmaBufOffset(address, 0x2_3100, 64<<10), "RCCL's offset is exact already")
}

func TestImmediateHoldsTheLongestHead(t *testing.T) {
	sent := wire.NewPieceID(255, wire.MaxPieces-1, true)
	for _, want := range []int{wire.MaxPiece - 1, wire.MaxPiece} {
		last := want % wire.PieceAlignment
		piece, length := unpackImmediate(packImmediate(sent, want-last, want), last)
		assert.Equal(t, sent, piece)
		assert.Equal(t, want, length)
	}
}

func TestAnEmptyPieceIsNotTakenForTheLongest(t *testing.T) {
	sent := wire.NewPieceID(255, 0, true)
	for _, want := range []int{0, wire.MaxPiece} {
		piece, length := unpackImmediate(packImmediate(sent, want, want), 0)
		assert.Equal(t, sent, piece)
		assert.Equal(t, want, length)
	}
}

func roce(version uint8, address string) offer {
	return offer{Pair: 17, MTU: 5, RoCEVersion: version, GID: netip.MustParseAddr(address).As16()}
}

func TestTheCommunicatorsTrafficClassYieldsToTheSettings(t *testing.T) {
	r := &rail{common: &common{settings: config.IB{SL: config.Unset, TC: config.Unset, FifoTC: config.Unset}}}
	spec := transport.PathSpec{TrafficClass: 5}
	level, class := r.classes(spec)
	assert.Equal(t, [2]uint8{5, 5}, [2]uint8{level, class})

	r.settings.SL, r.settings.TC = 0, 106
	level, class = r.classes(spec)
	assert.Equal(t, [2]uint8{0, 106}, [2]uint8{level, class})
}

func TestAddressesThatCannotMeetAreRefused(t *testing.T) {
	for words, remote := range map[string]offer{
		"n1 uses RoCE v2 and n2 uses RoCE v1":           roce(1, "10.0.0.6"),
		"10.0.0.5 and n2 has fd00::6, of the other IP ": roce(2, "fd00::6"),
	} {
		p := &path{local: roce(2, "10.0.0.5"), spec: transport.PathSpec{Host: "n1", PeerHost: "n2"}}
		err := p.Prepare(remote.encode())
		require.ErrorContains(t, err, words)
		assert.Equal(t, fault.Usage, fault.KindOf(err))
	}
}

func TestMalformedOffersAreRefused(t *testing.T) {
	good := roce(2, "10.0.0.5")
	decoded, err := decodeOffer(good.encode())
	require.NoError(t, err)
	assert.Equal(t, good, decoded)
	for _, raw := range [][]byte{nil, good.encode()[1:], offer{MTU: 6}.encode(), offer{MTU: 5, Pair: numberLimit}.encode()} {
		_, err := decodeOffer(raw)
		require.ErrorContains(t, err, "malformed")
	}
}

func TestFlapsAreCounted(t *testing.T) {
	var f flaps
	var lines []string
	now := time.Now()
	pass := func(d time.Duration, up bool) {
		now = now.Add(d)
		due, _ := f.onTimer(now)
		for _, message := range []string{due, f.change(up, now, "eth2")} {
			if message != "" {
				lines = append(lines, message)
			}
		}
	}
	for range 101 {
		pass(500*time.Millisecond, false)
		pass(500*time.Millisecond, true)
	}
	pass(time.Hour, true)
	pass(time.Hour, false)
	const down = "the port went DOWN. Check the cable or switch port of eth2"
	assert.Equal(t, []string{
		down,
		"the port is ACTIVE again, after 500ms",
		"the port is flapping: it went down 60 more times in 1m0s, and is DOWN now",
		"the port is flapping: it went down 40 more times in 40s, and is ACTIVE now",
		down,
	}, lines)
	_, wait := f.onTimer(now)
	assert.Equal(t, transport.Forever, wait, "a quiet port needs no timer")
}
