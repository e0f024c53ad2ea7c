package nccl_test

import (
	"fmt"
	"runtime/debug"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
	"weft/test/testplugin"
)

func initialise(t *testing.T, abi nccl.ABI, config nccl.Config) *nccl.Net {
	t.Helper()
	library, err := nccl.Open(testplugin.Build(t, abi, testplugin.Sound), nccl.NewestFirst)
	require.NoError(t, err)
	require.Equal(t, abi, library.ABI())
	net, err := library.Init(config)
	require.NoError(t, err)
	return net
}

func TestPropertiesAreReadInEachLayout(t *testing.T) {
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

func TestTrafficClassReachesInitAndTheLogComesBack(t *testing.T) {
	for class, config := range map[int]nccl.Config{-1: {}, 106: {TrafficClass: new(106)}} {
		nccl.TakeLog()
		initialise(t, 11, config)
		assert.Equal(t, []nccl.LogLine{{
			Level: nccl.LogInfo, Mask: nccl.SubsystemInit | nccl.SubsystemNet, Text: fmt.Sprint("NET/test v11, traffic class ", class),
		}}, nccl.TakeLog())
	}
}

func TestDataCallsDoNotAllocate(t *testing.T) {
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

func TestRevokedMemoryFaultsAndRenewedMemoryIsBlank(t *testing.T) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	memory, err := nccl.AllocGuarded(100)
	require.NoError(t, err)
	data := memory.Bytes()
	data[99] = 1
	require.NoError(t, memory.Revoke())
	assert.Panics(t, func() { data[99] = 2 })
	require.NoError(t, memory.Renew())
	assert.Zero(t, data[99])
	require.NoError(t, memory.Free())
}

func TestEnvironmentIsTheOneCSees(t *testing.T) {
	require.NoError(t, nccl.Setenv("WEFT_HOST_TEST", "1"))
	assert.Equal(t, "1", nccl.Getenv("WEFT_HOST_TEST"))
	require.NoError(t, nccl.Unsetenv("WEFT_HOST_TEST"))
	assert.Empty(t, nccl.Getenv("WEFT_HOST_TEST"))
	require.Error(t, nccl.Setenv("A=B", "1"))
}
