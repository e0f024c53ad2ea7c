package tcp

import (
	"bytes"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/internal/sys"
	"weft/internal/wire"
)

const lineSize = 128

// pollLikeAGPU takes each line once its flag appears, and counts those that are not as sent.
func pollLikeAGPU(memory, sent []byte, stop *atomic.Bool) (torn int) {
	for at := 0; at < len(memory); at += lineSize {
		flag := (*uint64)(unsafe.Pointer(&memory[at+lineSize-wordSize]))
		for atomic.LoadUint64(flag) == 0 && !stop.Load() {
			runtime.Gosched()
		}
		if !bytes.Equal(memory[at:][:lineSize], sent[at:][:lineSize]) {
			torn++
		}
	}
	return torn
}

func TestAPathInOrderShowsNoFlagBeforeItsLine(t *testing.T) {
	a, b := newHost(t, "127.0.0.1"), newHost(t, "127.0.0.1")
	sender, receiver := a.newEnd(transport.PathSpec{Dials: true, Bulk: true}), b.newEnd(transport.PathSpec{InOrder: true})
	require.NoError(t, receiver.Connect(sender.Offer()))
	require.NoError(t, sender.Connect(receiver.Offer()))
	exchange(sender, receiver)

	data, random := pattern(16*wire.MaxSmall, 0), rand.New(rand.NewPCG(1, 1))
	memory, err := sys.Map(len(data)) // which the race detector does not watch
	require.NoError(t, err)
	defer func() { assert.NoError(t, sys.Unmap(memory)) }()
	receiver.memory = memory
	var stop atomic.Bool
	torn := make(chan int)
	go func() { torn <- pollLikeAGPU(memory, data, &stop) }()
	defer func() {
		stop.Store(true)
		assert.Zero(t, <-torn, "lines were seen with their flag and without their data")
	}()

	// Each part ends within a flag. Some are longer than the scratch buffer.
	sender.conn.out = appendPiece(sender.conn.out, receiver.token, new(whole(len(data))))
	for sent := 0; sent < len(data); {
		lines := 1 + random.IntN(1<<random.IntN(12))
		end := min((sent/lineSize+1+lines)*lineSize-1-random.IntN(wordSize-1), len(data))
		sender.conn.out, sent = append(sender.conn.out, data[sent:end]...), end
		landed := sent / wordSize * wordSize
		pollUntil(func() bool { return memory[landed-1] != 0 }, a, b)
		require.True(t, landed == len(data) || memory[landed] == 0, "part of a flag is visible at %d", landed)
	}
	sender.send(pattern(wire.HeaderSize, 0))
	pollUntil(func() bool { return len(receiver.got(transport.Received)) == 2 }, a, b)
	assert.Equal(t, []transport.Event{{Kind: transport.Landed, Path: receiver.id, Length: len(data)}}, receiver.got(transport.Landed))
}
