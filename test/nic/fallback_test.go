package nic

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func TestAHostWithBrokenRDMAJoinsOverTCP(t *testing.T) {
	// This value forces LL128 on, which a host that only ever has TCP would take out.
	onHost(t, softnic.Server(softnic.MLX5RoCE, 2), []string{anyBackend, "NCCL_PROTO=^LL"}, func(h *softnic.Host) {
		sound, printed := load(t), captureStderr(t)
		sound.LoggedOnce("back end ib,", "TCP as a last resort on lo")
		joins := func(cause ...string) {
			broken := loadNode(t)
			sound.WarnedOnce(append(cause, "has RDMA hardware but uses TCP")...)
			assert.Equal(t, []string{"lo"}, broken.Names())
			assert.Equal(t, sound.AllProperties()[0].MaxRecvs, broken.AllProperties()[0].MaxRecvs)
			for _, l := range []inprocess.Link{sound.LinkTo(broken), broken.LinkTo(sound)} {
				l.PostGroup(8, 100_000, 3000, 40_000).Deliver()
			}
			sound.WarnedOnce("route lo -> mlx5_0", "ib/RoCE", "Using lo -> lo instead. Speed: TCP")
		}
		for _, n := range h.NICs {
			n.Refuse(softnic.OpenDevice, unix.EIO)
		}
		joins("mlx5_0")
		assert.Regexp(t, "^weft: fell back to TCP, which is much slower: .*mlx5_0.*\n", printed())

		for _, n := range h.NICs {
			h.WriteFile("/sys/class/infiniband/"+n.Name+"/ports/1/state", "1: DOWN")
		}
		joins("the port is DOWN")
		sound.WarnedOnce("route mlx5_0 -> lo", "Using lo -> lo instead. Speed: TCP") // the two are one host
	})
}

func TestAHostWithoutDevicesJoinsButTakesNoGPUMemory(t *testing.T) {
	onHost(t, softnic.Server(softnic.MLX5RoCE, 2), []string{anyBackend, "NCCL_WEFT_OUTAGE_TIMEOUT=600"}, func(h *softnic.Host) { // the error must not wait for it
		sound := load(t)
		h.Remove("/sys/class/infiniband")
		plain := loadNode(t)
		for _, sends := range []bool{true, false} {
			l := sound.LinkTo(plain)
			comm := &l.Send.Comm
			if !sends {
				l = plain.LinkTo(sound)
				comm = &l.Recv.Comm
			}
			l.Carry(8, 100_000)
			sound.TakeWarnings() // of the detour

			m := l.NewMessage(8)
			_, err := registerGPU(comm, h.GPUs[0].Alloc(50_000), byAddress)
			if err == nil {
				sendErr, recvErr := l.Try(m)
				err = errors.Join(sendErr, recvErr)
			}
			require.Error(t, err)
			assert.NotEmpty(t, harness.Containing(sound.TakeWarnings(), "GPU memory cannot go over TCP", "NCCL_WEFT_GDR=off"))
		}
		sound.ExpectsWarnings, plain.ExpectsWarnings = true, true // of the other ends
	})
}

func TestNamingTheBackEndForbidsTCP(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 1), nil, func(*softnic.Host) {
		verbs, tcp := load(t), loadNode(t, "NCCL_WEFT_BACKEND=tcp")
		_, sendErr, recvErr := inprocess.Dial(t, verbs.Net, 0, tcp.Net, 0)
		require.Error(t, sendErr)
		require.Error(t, recvErr)
		assert.Len(t, harness.Containing(verbs.TakeWarnings(), "different transports", "has tcp", "ib/RoCE"), 2, "one at each end")
	})
}

// captureStderr sends descriptor 2 to a file for the rest of the process.
func captureStderr(t *testing.T) (printed func() string) {
	file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
	require.NoError(t, err)
	require.NoError(t, unix.Dup3(int(file.Fd()), unix.Stderr, 0))
	return func() string {
		text, err := os.ReadFile(file.Name())
		require.NoError(t, err)
		return string(text)
	}
}
