package netif

import (
	"io"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestASocketIsFoundByItsAddresses(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer near.Close()
	far, err := listener.Accept()
	require.NoError(t, err)
	defer far.Close()
	for range 7 {
		_, err = near.Write([]byte("x"))
		require.NoError(t, err)
		_, err = io.ReadFull(far, make([]byte, 1))
		require.NoError(t, err)
	}

	local, peer := near.LocalAddr().(*net.TCPAddr).AddrPort(), near.RemoteAddr().(*net.TCPAddr).AddrPort()
	socket := SocketBetween(local, peer, 1)
	sent, retransmits, found := socket.Packets()
	require.True(t, found)
	assert.EqualValues(t, 7, sent-retransmits)
	assert.Zero(t, testing.AllocsPerRun(20, func() { socket.Packets() }))

	_, _, found = SocketBetween(local, local, 1).Packets()
	assert.False(t, found)
}

func TestOnlyAKernelThatNeverAnswersIsGivenUp(t *testing.T) {
	var mute, working diagRecord
	working.note(true)
	for range 8 {
		assert.False(t, mute.isHopeless())
		mute.note(false)
		working.note(false)
	}
	assert.True(t, mute.isHopeless())
	assert.False(t, working.isHopeless())
}
