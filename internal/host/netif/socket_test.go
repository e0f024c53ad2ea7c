package netif

import (
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// sevenPackets returns the ends of a connection that has sent them.
func sevenPackets(t *testing.T) (local, peer netip.AddrPort) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer listener.Close()
	near, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	t.Cleanup(func() { near.Close() })
	far, err := listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { far.Close() })
	for range 7 {
		_, err = near.Write([]byte("x"))
		require.NoError(t, err)
		_, err = io.ReadFull(far, make([]byte, 1))
		require.NoError(t, err)
	}
	return near.LocalAddr().(*net.TCPAddr).AddrPort(), near.RemoteAddr().(*net.TCPAddr).AddrPort()
}

func TestASocketIsFoundByItsAddresses(t *testing.T) {
	local, peer := sevenPackets(t)
	sent, retransmits, found := SocketBetween(local, peer, 1).Packets()
	require.True(t, found)
	assert.EqualValues(t, 7, sent-retransmits)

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
