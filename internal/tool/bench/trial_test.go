package bench

import (
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestOnlyAllowedCoresCountAsNearANIC(t *testing.T) {
	cores := func(all ...int) (set unix.CPUSet) {
		for _, core := range all {
			set.Set(core)
		}
		return set
	}
	assert.Equal(t, cores(16, 33), within(cores(0, 16, 33, 40), "000000ff,ffff0000"))
	assert.Equal(t, cores(), within(cores(0, 1), ""))
}

func TestTheCarrierIsTheInterfaceWhoseCountsRose(t *testing.T) {
	before := interfaces{"eth0": {50, 50}, "eth1": {9000, 9000}}
	now := interfaces{"eth0": {1050, 60}, "eth1": {9010, 10000}, "lo": {20, 20}}
	for device, want := range map[string][2]string{"eth0": {"", "eth1"}, "eth1": {"eth0", ""}, "eth0+eth1": {}, "mlx5_0": {}} {
		assert.Equal(t, want, [2]string{now.carrier(before, 0, 1000, device), now.carrier(before, 1, 1000, device)}, device)
	}
	assert.Empty(t, before.carrier(before, 0, 1000, "eth0"), "a sandbox may keep no counts")
}

func TestOnlyDataThatWaitsForTheLinkIsABacklog(t *testing.T) {
	// share is the part of a stream that counts as backlog. prepare runs before each write.
	share := func(size int, prepare func(sender, receiver int)) float64 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		sender, err := net.Dial("tcp", listener.Addr().String())
		require.NoError(t, err)
		defer sender.Close()
		receiver, err := listener.Accept()
		require.NoError(t, err)
		defer receiver.Close()
		go func() { _, _ = io.Copy(io.Discard, receiver) }()
		descriptor := func(conn net.Conn) (fd int) {
			raw, _ := conn.(*net.TCPConn).SyscallConn()
			require.NoError(t, raw.Control(func(open uintptr) { fd = int(open) }))
			return fd
		}

		began, stop := time.Now(), watchBacklog()
		require.NoError(t, sender.SetWriteDeadline(began.Add(200*time.Millisecond)))
		for data := make([]byte, size); err == nil; time.Sleep(time.Millisecond) {
			prepare(descriptor(sender), descriptor(receiver))
			_, err = sender.Write(data)
		}
		return stop().Seconds() / time.Since(began).Seconds()
	}
	// Late acknowledgements stand in for the length of a wire.
	assert.Zero(t, share(1, func(_, receiver int) {
		require.NoError(t, unix.SetsockoptInt(receiver, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0))
	}), "the sender sets the pace")
	assert.Positive(t, share(1<<20, func(sender, _ int) {
		require.NoError(t, unix.SetsockoptInt(sender, unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, 1<<20))
	}), "the link sets the pace")
}

// A lossy NIC that passes a trial by chance is seldom blamed afterwards.
func TestTheCountOfLossGoesOnUntilItSaysSomething(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, c := range []struct {
		roundTrip time.Duration
		loss      float64
	}{{50 * time.Microsecond, 0.01}, {5 * time.Millisecond, 0.03}} {
		missed := 0
		for range 1000 {
			lost, elapsed := uint64(0), time.Duration(0)
			for batches := 0; wantsMorePackets(batches, lost, elapsed); batches++ {
				for range lossBatch {
					if elapsed += c.roundTrip; random.Float64() < c.loss {
						lost, elapsed = lost+1, elapsed+200*time.Millisecond
					}
				}
			}
			if lost < 2 {
				missed++
			}
		}
		assert.Less(t, missed, 25, "%+v", c)
	}
}
