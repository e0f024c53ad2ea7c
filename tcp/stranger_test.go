package tcp

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
	"weft/tcp/internal/sock"
)

func TestAStrangerIsDroppedAndTakesNoPath(t *testing.T) {
	a, b := newHost(t, "127.0.0.1"), newHost(t, "127.0.0.1")
	sender, receiver := a.newEnd(transport.PathSpec{Dials: true, Bulk: true}), b.newEnd(transport.PathSpec{})
	require.NoError(t, receiver.Connect(sender.Offer()))
	receiver.memory = make([]byte, 8)
	piece := append(appendPiece(nil, receiver.token, new(whole(8))), pattern(8, 0)...)
	for name, hello := range map[string][]byte{
		"another protocol": []byte("GET / HTTP/1.1\r\nHost: example\r\n\r\n"),
		"a wrong secret":   appendHello(nil, sys.NewSecret(), receiver.token),
		"a wrong token":    appendHello(nil, b.rail.secret, receiver.token+2),
	} {
		conn, err := net.Dial("tcp", receiver.ports.Plain.String())
		require.NoError(t, err)
		require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err = conn.Write(append(hello, piece...))
		require.NoError(t, err)
		reply, err := io.ReadAll(conn)
		require.NotErrorIs(t, err, os.ErrDeadlineExceeded, name)
		assert.Empty(t, reply, name)
		require.NoError(t, conn.Close())
	}
	require.NoError(t, sender.Connect(receiver.Offer()))
	exchange(sender, receiver)
	assert.Zero(t, receiver.asked)
}

// feed gives a new path a socket, and writes input to that in parts of any size. It
// returns once the path has read all of it, or can read no more.
func feed(h *host, random *rand.Rand, isBulk bool, input func(to token) []byte) *end {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK, 0)
	require.NoError(h.t, err)
	c, err := h.lane.add(sock.FD(fds[0]))
	require.NoError(h.t, err)
	e := h.newEnd(transport.PathSpec{})
	e.isBulk, e.memory, h.events = isBulk, make([]byte, 1000), nil
	e.attach(c)
	for rest := input(e.token); len(rest) > 0; h.poll() {
		part := min(1+random.IntN(1<<random.IntN(10)), len(rest))
		_, _ = sock.FD(fds[1]).Write(rest[:part], nil) // it fails once the path has hung up
		rest = rest[part:]
	}
	require.NoError(h.t, unix.Close(fds[1]))
	pollUntil(func() bool { return c.paused || len(e.got(transport.Down)) > 0 }, h)
	require.NoError(h.t, e.Close())
	return e
}

// FuzzFrames sends sound frames and then, unless damage is empty, that. Its seeds run as a test.
func FuzzFrames(f *testing.F) {
	random := rand.New(rand.NewPCG(1, 1))
	for seed := range uint64(300) {
		damage := make([]byte, random.IntN(3)*random.IntN(100))
		for i := range damage {
			damage[i] = byte(random.IntN(256) * random.IntN(2) * random.IntN(2))
		}
		f.Add(seed, damage)
	}
	f.Fuzz(func(t *testing.T, seed uint64, damage []byte) {
		random, h := rand.New(rand.NewPCG(seed, 0)), newHost(t, "127.0.0.1")
		isBulk, data := random.IntN(2) == 0, pattern(1000, 0)
		var messages [][]byte
		pieces, want := 0, make([]byte, len(data))
		e := feed(h, random, isBulk, func(to token) (input []byte) {
			for range random.IntN(10) {
				if piece := (wire.Piece{Total: 1000, Size: 128, Index: uint8(random.IntN(8))}); isBulk && random.IntN(2) == 0 {
					input, pieces = append(appendPiece(input, to, &piece), piece.Of(data)...), pieces+1
					copy(piece.Of(want), piece.Of(data))
				} else {
					messages = append(messages, pattern(wire.HeaderSize+random.IntN(2)*random.IntN(maxMessage-wire.HeaderSize+1), byte(len(messages))))
					input = appendMessage(input, to, messages[len(messages)-1])
				}
			}
			return append(input, damage...)
		})
		// The damage cannot know the token, so nothing of it may be delivered.
		var received [][]byte
		for _, event := range e.got(transport.Received) {
			received = append(received, event.Message)
		}
		assert.Equal(t, messages, received)
		assert.Len(t, e.got(transport.Landed), pieces)
		assert.Equal(t, want, e.memory)
	})
}

func TestAShortPieceLandsInWholeWords(t *testing.T) {
	h := newHost(t, "127.0.0.1")
	data := pattern(1000, 0)
	for _, length := range []int{3, 8, 13, 999} {
		e := feed(h, rand.New(rand.NewPCG(1, 1)), true, func(to token) []byte {
			return append(appendPiece(nil, to, new(whole(len(data)))), data[:length]...)
		})
		landed := length / wordSize * wordSize
		assert.Equal(t, append(data[:landed:landed], make([]byte, len(data)-landed)...), e.memory)
	}
}

func TestAFrameWithAnyOneBitFlippedStaysWithinItsPiece(t *testing.T) {
	random, h, refused := rand.New(rand.NewPCG(1, 1)), newHost(t, "127.0.0.1"), 0
	for bit := range 8 * shortestFrame {
		var flipped frame
		e := feed(h, random, true, func(to token) []byte {
			input := appendPiece(nil, to, &wire.Piece{Total: 600, Size: 256, Index: 1})
			input[bit/8] ^= 1 << (bit % 8)
			if _, err := flipped.parse(input); err != nil || flipped.to != to {
				flipped = frame{}
			}
			return append(input, pattern(256, 0)...)
		})
		if flipped.kind == pieceFrame && int(flipped.piece.Total) <= len(e.memory) {
			clear(flipped.piece.Of(e.memory))
		} else if !e.conn.paused {
			refused++
		}
		require.Equal(t, len(e.memory), bytes.Count(e.memory, []byte{0}), "bit %d", bit)
	}
	assert.Greater(t, refused, 8*headerSize-10)
}

func TestAPieceOnASharedSocketClosesIt(t *testing.T) {
	e := feed(newHost(t, "127.0.0.1"), rand.New(rand.NewPCG(1, 1)), false, func(to token) []byte {
		return append(appendPiece(nil, to, new(whole(8))), pattern(8, 0)...)
	})
	require.ErrorContains(t, e.got(transport.Down)[0].Err, "does not belong on its socket")
	assert.Zero(t, e.asked)
}
