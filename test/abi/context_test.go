package abi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

func listen(t *testing.T, net *nccl.Net) (*nccl.ListenComm, *nccl.Handle) {
	t.Helper()
	handle := nccl.NewHandle()
	t.Cleanup(handle.Free)
	listener, err := net.Listen(0, handle)
	require.NoError(t, err)
	return listener, handle
}

// await repeats connect or accept until it has an outcome.
func await[C nccl.SendComm | nccl.RecvComm](t *testing.T, call func() (*C, error)) (comm *C, err error) {
	t.Helper()
	require.Eventually(t, func() bool {
		comm, err = call()
		return comm != nil || err != nil
	}, harness.Timeout, time.Millisecond)
	return comm, err
}

func connect(t *testing.T, net *nccl.Net, handle *nccl.Handle) (*nccl.SendComm, error) {
	t.Helper()
	return await(t, func() (*nccl.SendComm, error) { return net.Connect(0, handle) })
}

func TestFinalizeClosesItsOwnListeners(t *testing.T) {
	aborted, other := open(t, 12, nccl.Config{}), open(t, 12, nccl.Config{})
	_, dropped := listen(t, aborted)
	_, kept := listen(t, other)
	require.NoError(t, aborted.Finalize())

	_, err := connect(t, other, dropped)
	require.ErrorIs(t, err, nccl.RemoteError)
	comm, err := connect(t, other, kept)
	require.NoError(t, err)
	require.NoError(t, comm.Close())
	require.NoError(t, other.Finalize())
}

func TestFinalizeEndsHalfMadeConnections(t *testing.T) {
	aborted, peer := open(t, 12, nccl.Config{}), open(t, 12, nccl.Config{})
	var listener *nccl.ListenComm
	// A first call may already yield the comm, if the plugin's threads are quick.
	for halfMade := false; !halfMade; {
		var handle *nccl.Handle
		listener, handle = listen(t, peer)
		comm, err := aborted.Connect(0, handle)
		require.NoError(t, err)
		halfMade = comm == nil
	}
	recv, err := await(t, listener.Accept)
	require.NoError(t, err)
	request, err := recv.Irecv(nccl.Buffer{})
	require.NoError(t, err)

	require.NoError(t, aborted.Finalize())
	require.Eventually(t, func() bool {
		_, err = request.Test(nil)
		return err != nil
	}, harness.Timeout, time.Millisecond)
	require.ErrorIs(t, err, nccl.RemoteError)
	require.NoError(t, recv.Close())
}

// NCCL 2.28.3 finalizes a context once for each split communicator that shares it.
func TestFinalizedContextStaysUsable(t *testing.T) {
	net := open(t, 11, nccl.Config{})
	require.NoError(t, net.Finalize())
	listener, handle := listen(t, net)
	require.NoError(t, net.Finalize())
	comm, err := connect(t, net, handle)
	require.NoError(t, err)
	require.NoError(t, comm.Close())
	require.NoError(t, listener.Close())
}

// test/tcp sees the class on the wire.
func TestTheEffectOfATrafficClassIsLoggedOnce(t *testing.T) {
	nccl.TakeLog() // what earlier tests have left
	remarks := func(net *nccl.Net) (texts []string) {
		listener, handle := listen(t, net)
		comm, err := connect(t, net, handle)
		require.NoError(t, err)
		require.NoError(t, comm.Close())
		require.NoError(t, listener.Close())
		for _, line := range nccl.TakeLog() {
			texts = append(texts, line.Text)
		}
		return slices.DeleteFunc(texts, func(text string) bool { return !strings.Contains(text, "traffic class") })
	}
	for _, abi := range []nccl.ABI{10, 11, 12} {
		plain, marked := open(t, abi, nccl.Config{}), open(t, abi, nccl.Config{TrafficClass: new(int(abi))})
		assert.Empty(t, remarks(plain))
		effect := fmt.Sprint("marks packets with DSCP ", int(abi)/4)
		if harness.ChosenBackend() == harness.OFI {
			effect = "has no effect on ofi/tcp"
		}
		assert.Equal(t, []string{fmt.Sprintf("NET/weft traffic class %d %s", abi, effect)}, remarks(marked))
		assert.Empty(t, remarks(marked))
	}
}

// RCCL passes descriptors to devices that did not ask for them.
func TestDescriptorsFromRCCL(t *testing.T) {
	net := open(t, 6, nccl.Config{})
	listener, handle := listen(t, net)
	comm, err := connect(t, net, handle)
	require.NoError(t, err)
	memory, err := nccl.Alloc(4096)
	require.NoError(t, err)

	region, err := comm.RegMrDmaBuf(memory.Bytes(), nccl.PointerHost, 512, 0)
	require.NoError(t, err)
	require.NoError(t, comm.DeregMr(region))
	_, err = comm.RegMrDmaBuf(memory.Bytes(), nccl.PointerHost, 1, -1)
	require.ErrorIs(t, err, nccl.InvalidUsage, "a buffer of several segments")
	require.NoError(t, errors.Join(comm.Close(), listener.Close(), memory.Free()))
}

func TestFoundUnderTheDefaultNameAfterFinalize(t *testing.T) {
	require.NoError(t, open(t, 11, nccl.Config{}).Finalize())
	library, err := nccl.Open("libnccl-net.so", 11)
	require.NoError(t, err)
	assert.Equal(t, "weft", library.Name())
	require.NoError(t, library.Reload())
}
