package wire

import (
	"bytes"
	"encoding/hex"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/sys"
)

// A change that needs these bytes edited needs a new wire version too. Those of
// the handle and the hello never change.

var (
	sampleHandle = Handle{
		Identity: Identity{Host: "node07", Release: "0.1.0", Versions: Versions{1, 2}},
		Control:  netip.MustParseAddrPort("192.0.2.7:50000"), Standby: netip.MustParseAddrPort("[2001:db8::7]:50001"),
		Secret: sys.Secret{0: 0xAA, 15: 0xBB}, Listener: 0x1122, Site: 0x3344,
	}
	sampleData = DataMsg{Kind: Small, ZeroCount: 5, Number: 3, Key: Key{Tag: -1, Seq: 7}, Payload: []byte{0xAB}}
	sampleAck  = AckMsg{
		Received: 5, Released: 6, Unposted: 7, Targets: 1, Done: []Key{{1, 2}},
		Grants: []Grant{{Key: Key{3, 4}, Size: 0x100, Buffer: 9, Targets: [MaxRails]Target{{Address: 0xA, Key: 0xB}}}},
	}
	sampleRun = AckMsg{
		Received: 5, Released: 6, Targets: 1, Done: []Key{{3, 1}, {3, 2}},
		Grants: []Grant{
			{Key: Key{3, 4}, Size: 0x100, Buffer: 0xFF, Targets: [MaxRails]Target{{Address: 0xA, Key: 0xB}}},
			{Key: Key{3, 5}, Size: 0x200, Targets: [MaxRails]Target{{Address: 0xC, Key: 0xD}}},
		},
	}
	sampleMessages = map[string]Message{
		`{"seq":1,"comm":2,"open":{"listener":3,"trafficClass":-1,"smallLimit":4,"workers":5,"failover":true,"rails":[{"name":"r","transport":"ib"}],"deviceRails":1}}`: {
			Seq: 1, Comm: 2, Open: &Open{Listener: 3, TrafficClass: -1, Terms: Terms{
				SmallLimit: 4, Workers: 5, Failover: true, Rails: []Rail{{Name: "r", Transport: "ib"}}, DeviceRails: 1,
			}},
		},
		`{"ack":1,"dial":{"epoch":1,"path":2,"primary":true,"rail":3,"worker":4,"offer":"AQ=="}}`: {
			Ack: 1, Dial: &Dial{Epoch: 1, Path: 2, Primary: true, Rail: 3, Worker: 4, Offer: []byte{1}},
		},
		`{"rails":[{"address":"10.0.0.1/24","speed":1,"mtu":2,"plane":"3","pkey":4,"defaultRoute":true,"down":true}],"dial":{"probe":true},"opened":{"site":5}}`: {
			Rails: []Rail{{Attachment: Attachment{netip.MustParsePrefix("10.0.0.1/24"), 1, 2, "3", 4, true}, Down: true}},
			Dial:  &Dial{Probe: true}, Opened: &Terms{Site: 5},
		},
		`{"answer":{"path":1,"target":2,"offer":"AQ=="}}`: {Answer: &Answer{Path: 1, Target: 2, Offer: []byte{1}}},
		`{"trouble":{"path":1,"cause":"x"},"drop":{"path":2},"reset":{"epoch":3},"ping":true,"pong":true,"stall":"y"}`: {
			Trouble: &Drop{Path: 1, Cause: "x"}, Drop: &Drop{Path: 2}, Reset: &Reset{Epoch: 3}, Ping: true, Pong: true, Stall: "y",
		},
		`{"resume":{"epoch":1,"received":2,"released":3,"unfinished":[{"tag":4,"seq":5}]}}`: {
			Resume: &Resume{Epoch: 1, Received: 2, Released: 3, Receives: Receives{Unfinished: []Key{{4, 5}}}},
		},
		`{"open":{"refusal":"x","protocols":"LL"},"dial":{"standby":true},"trouble":{"permanent":true},"resume":{"linksDown":[1],"unfit":{"2":"y"}}}`: {
			Open: &Open{Refusal: "x", Terms: Terms{Protocols: "LL"}}, Dial: &Dial{Standby: true}, Trouble: &Drop{Permanent: true},
			Resume: &Resume{LinksDown: []int{1}, Unfit: map[int]string{2: "y"}},
		},
		`{"opened":{"grouped":true},"piece":{"key":{"tag":1,"seq":2},"total":3,"size":4,"index":5,"copied":true},"close":{"next":{"tag":6,"seq":7}}}`: {
			Opened: &Terms{Grouped: true}, Piece: &Piece{Key{1, 2}, 3, 4, 5, true}, Close: &Close{Receives: Receives{Next: &Key{6, 7}}},
		},
		`{"leftover":"AQ==","close":{"fault":{"kind":6,"cause":"x"}}}`: {
			Leftover: []byte{1}, Close: &Close{Fault: &Fault{Kind: 6, Cause: "x"}},
		},
	}
)

func spaced(text string) string { return strings.Join(strings.Fields(text), "") }

func framed(body string) []byte { return append(order.AppendUint32(nil, uint32(len(body))), body...) }

func TestHandleLayout(t *testing.T) {
	raw := sampleHandle.Encode()
	assert.Equal(t, spaced(`77656674 01 02 50c3 00000000000000000000ffffc0000207 aa0000000000000000000000000000bb
		2211000000000000 4433000000000000 6e6f64653037`+strings.Repeat("00", 32)+`302e312e3000000000000000
		51c3 20010db8000000000000000000000007`), hex.EncodeToString(raw[:HandleSize-4]))
	decoded, err := DecodeHandle(&raw)
	require.NoError(t, err)
	assert.Equal(t, sampleHandle, decoded)
}

func TestEveryFlippedBitOfAHandleIsFound(t *testing.T) {
	for bit := range 8 * HandleSize {
		raw := sampleHandle.Encode()
		raw[bit/8] ^= 1 << (bit % 8)
		_, err := DecodeHandle(&raw)
		require.Error(t, err, "bit %d", bit)
	}
}

func TestDataLayouts(t *testing.T) {
	space := make([]byte, MaxAckMsg)
	assert.Equal(t, spaced("02050000 03000000 ffffffff 07000000 ab"), hex.EncodeToString(sampleData.Encode(space)))
	assert.Equal(t, spaced(`04010101 05000000 06000000 07000000  01000000 02000000
		03000000 04000000 00010000 09000000 0a00000000000000 0b00000000000000`), hex.EncodeToString(sampleAck.Encode(space)))
	assert.Equal(t, spaced(`05ff0202 05000000 06000000 03000000 01000000 04000000
		0a00000000000000 0b000000 00010000  0c00000000000000 0d000000 00020000`), hex.EncodeToString(sampleRun.Encode(space)))
	piece := NewPieceID(0x12, MaxPieces-1, true)
	assert.Equal(t, PieceID(0xFF12), piece)
	assert.Equal(t, []any{uint8(0x12), MaxPieces - 1, true}, []any{piece.Buffer(), piece.Piece(), piece.Last()})
}

func TestAnAckThatIsAlmostARunKeepsItsFields(t *testing.T) {
	for name, change := range map[string]func(*AckMsg){
		"a run":           func(*AckMsg) {},
		"nothing in it":   func(a *AckMsg) { a.Done, a.Grants = nil, nil },
		"a gap in done":   func(a *AckMsg) { a.Done[1].Seq++ },
		"a gap in grants": func(a *AckMsg) { a.Grants[1].Key.Seq++ },
		"a gap in names":  func(a *AckMsg) { a.Grants[1].Buffer++ },
		"two tags":        func(a *AckMsg) { a.Done[0].Tag, a.Done[1].Tag = 9, 9 },
		"a long key":      func(a *AckMsg) { a.Grants[1].Targets[0].Key = 1 << 32 },
		"a second rail":   func(a *AckMsg) { a.Targets, a.Grants[0].Targets[1].Key = 2, 1 },
		"a late receive":  func(a *AckMsg) { a.Unposted = 1 },
	} {
		sent, got := sampleRun, AckMsg{}
		sent.Done, sent.Grants = slices.Clone(sent.Done), slices.Clone(sent.Grants)
		change(&sent)
		require.NoError(t, got.Decode(sent.Encode(make([]byte, sent.Room()))), name)
		assert.Equal(t, sent, got, name)
	}
}

func TestControlMessageLayouts(t *testing.T) {
	for body, want := range sampleMessages {
		got, err := ReadFrame[Message](bytes.NewReader(framed(body)), MaxFrame)
		require.NoError(t, err)
		assert.Equal(t, want, *got)
	}
}

func TestAFramesLengthIsBoundedBeforeItIsRead(t *testing.T) {
	_, err := ReadFrame[Hello](strings.NewReader("GET / HTTP/1.1"), MaxHello)
	require.ErrorContains(t, err, "over the limit")
	largest := AppendFrame(nil, &Message{Leftover: make([]byte, HeaderSize+MaxSmall)})
	assert.Less(t, len(largest), MaxFrame)
}

func TestVersionsMustBeEqual(t *testing.T) {
	ours := Identity{"a", "0.2.0", Versions{2, 2}}
	require.NoError(t, Compatible(ours, Identity{"b", "0.2.1", Versions{2, 2}}))
	require.ErrorContains(t, Compatible(ours, Identity{"c", "0.1.0", Versions{1, 1}}),
		"a runs weft 0.2.0 with wire version 2, and c runs weft 0.1.0 with wire version 1")
}

func FuzzHandle(f *testing.F) {
	seed := sampleHandle.Encode()
	f.Add(seed[:], false)
	f.Add([]byte(Magic+"\xff\x00"), true)
	f.Fuzz(func(t *testing.T, data []byte, sealed bool) {
		var raw [HandleSize]byte
		if copy(raw[:], data); sealed {
			order.PutUint32(raw[HandleSize-4:], handleChecksum(&raw))
		}
		if handle, err := DecodeHandle(&raw); err == nil {
			raw = handle.Encode()
			again, err := DecodeHandle(&raw)
			require.NoError(t, err)
			require.Equal(t, handle, again)
		}
	})
}

func FuzzDataMessage(f *testing.F) {
	f.Add(sampleData.Encode(make([]byte, MaxAckMsg)))
	f.Add(sampleAck.Encode(make([]byte, MaxAckMsg)))
	f.Add(sampleRun.Encode(make([]byte, MaxAckMsg)))
	f.Add([]byte{byte(kindRun), 15: 0})
	f.Add([]byte{byte(kindAck), 255, 255, 255, 15: 0})
	f.Add([]byte{byte(ReadyToSend), 7: 255, 15: 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		var dataMsg, dataAgain DataMsg
		if dataMsg.Decode(data) == nil {
			require.NoError(t, dataAgain.Decode(dataMsg.Encode(make([]byte, len(data)))))
			require.Equal(t, dataMsg, dataAgain)
			require.True(t, dataMsg.Kind != ReadyToSend || dataMsg.Number <= MaxTransfer)
		}
		var ackMsg, ackAgain AckMsg
		if ackMsg.Decode(data) == nil {
			require.NoError(t, ackAgain.Decode(ackMsg.Encode(make([]byte, MaxAckMsg))))
			require.Equal(t, ackMsg, ackAgain)
		}
	})
}

func FuzzControlMessage(f *testing.F) {
	for body := range sampleMessages {
		f.Add(framed(body))
	}
	f.Add([]byte{255, 255, 255, 255})
	f.Fuzz(func(t *testing.T, data []byte) {
		if message, err := ReadFrame[Message](bytes.NewReader(data), MaxHello); err == nil {
			once := AppendFrame(nil, message)
			again, err := ReadFrame[Message](bytes.NewReader(once), MaxFrame)
			require.NoError(t, err)
			require.Equal(t, once, AppendFrame(nil, again))
		}
	})
}
