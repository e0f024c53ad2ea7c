package abi

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// These test the stand-in for NCCL itself, against the C plugin.

func initialise(t *testing.T, abi nccl.ABI, config nccl.Config) *nccl.Net {
	t.Helper()
	library, err := nccl.Open(harness.BuildTestPlugin(t, abi, harness.NoFault), nccl.NewestFirst)
	require.NoError(t, err)
	require.Equal(t, abi, library.ABI())
	net, err := library.Init(config)
	require.NoError(t, err)
	return net
}

func TestStandInReadsPropertiesInEachLayout(t *testing.T) {
	want := nccl.Properties{
		Name: "test1", GUID: 8, PtrSupport: nccl.PointerHost, Speed: 10000, Port: 1, Latency: 1.5, MaxComms: 65536, MaxRecvs: 8,
	}
	for abi := nccl.OldestABI; abi <= nccl.NewestABI; abi++ {
		switch abi {
		case 9:
			want.Members, want.MaxP2PBytes, want.MaxCollBytes = []int{1}, 1<<30, 1<<29
		case 11:
			want.MaxMultiRequestSize = 1
		case 12:
			want.RailID, want.PlaneID = -1, -1
		}
		got, err := initialise(t, abi, nccl.Config{}).Properties(1)
		require.NoError(t, err)
		assert.Equal(t, want, got, "v%d", abi)
	}
}

func TestStandInPassesTheTrafficClassAndTakesTheLog(t *testing.T) {
	fromWeft := func(line nccl.LogLine) bool { return strings.HasPrefix(line.Text, "NET/weft ") } // which other tests load
	for class, config := range map[int]nccl.Config{-1: {}, 106: {TrafficClass: new(106)}} {
		nccl.TakeLog()
		initialise(t, 11, config)
		assert.Equal(t, []nccl.LogLine{{
			Level: nccl.LogInfo, Mask: nccl.SubsystemInit | nccl.SubsystemNet, Text: fmt.Sprint("NET/test v11, traffic class ", class),
		}}, slices.DeleteFunc(nccl.TakeLog(), fromWeft))
	}
}

func TestStandInDataCallsDoNotAllocate(t *testing.T) {
	net := initialise(t, 8, nccl.Config{})
	handle := nccl.NewHandle()
	defer handle.Free()
	listener, err := net.Listen(0, handle)
	require.NoError(t, err)
	sender, err := net.Connect(0, handle)
	require.NoError(t, err)
	receiver, err := listener.Accept()
	require.NoError(t, err)
	source, target := registered(t, &sender.Comm), registered(t, &receiver.Comm)
	copy(source.Data, "12345678")

	complete := func(request nccl.Request, err error) {
		var sizes [1]int
		done := false
		if err == nil && request.Posted() {
			done, err = request.Test(sizes[:])
		}
		if !done || sizes[0] != len(source.Data) {
			t.Fatalf("done %v, size %d, error %v", done, sizes[0], err)
		}
	}
	assert.Zero(t, testing.AllocsPerRun(100, func() {
		receive, err := receiver.Irecv(target)
		complete(sender.Isend(source))
		complete(receive, err)
	}))
	assert.Equal(t, "12345678", string(target.Data))
}

func registered(t *testing.T, comm *nccl.Comm) nccl.Buffer {
	t.Helper()
	memory, err := nccl.Alloc(8)
	require.NoError(t, err)
	region, err := comm.RegMr(memory.Bytes(), nccl.PointerHost)
	require.NoError(t, err)
	return nccl.Buffer{Data: memory.Bytes(), Region: region}
}
