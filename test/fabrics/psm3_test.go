package fabrics

// Intel's real psm3, which can run over sockets.

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/conformance"
	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

// withOwnSysfs shows a process the interfaces of its own host, where psm3 looks for them.
var withOwnSysfs = []string{"unshare", "--mount", "sh", "-c", `mount -t sysfs none /sys && exec "$@"`, "sh"}

// psm3Env takes only libfabric and psm3 from Intel's MPI.
func psm3Env(t *testing.T, more ...string) []string {
	prefix, libraries := harness.CondaPackage(t, "impi_rt", "2021.17"), t.TempDir()
	for _, name := range []string{"libfabric.so.1", "libpsm3-fi.so"} {
		require.NoError(t, os.Symlink(filepath.Join(prefix, "lib", name), filepath.Join(libraries, name)))
	}
	return append([]string{
		"LD_LIBRARY_PATH=" + libraries, "FI_PROVIDER_PATH=" + libraries, "FI_PROVIDER=psm3", "NCCL_WEFT_BACKEND=ofi",
		"PSM3_HAL=sockets", "PSM3_NIC_SPEED=any", "PSM3_DEVICES=self,nic",
	}, more...)
}

func TestConformanceOnPSM3(t *testing.T) {
	t.Parallel()
	alpha, beta := harness.TwoHosts(t, 1)
	check(t, few, conformance.Options{
		Library: harness.PlainLibrary(t), Shrink: 64, Stretch: 2, Env: psm3Env(t, "NCCL_SOCKET_IFNAME==eth0"),
		Wrappers: map[int][]string{0: alpha.Enter(withOwnSysfs...), 1: beta.Enter(withOwnSysfs...)},
	})
}

// startOnPSM3 returns ranks on two hosts that are joined by eth0 and eth1.
func startOnPSM3(t *testing.T, env ...string) (sender, receiver *harness.Rank) {
	alpha, beta := harness.TwoHosts(t, 2)
	env = psm3Env(t, env...)
	return harness.RankSpec{Host: alpha, Wrapper: withOwnSysfs, Env: env}.Start(t),
		harness.RankSpec{Host: beta, Wrapper: withOwnSysfs, Env: env, MayWarn: true}.Start(t)
}

func TestPSM3HasOneDeviceForEachNICAndNoStandby(t *testing.T) {
	t.Parallel()
	sender, receiver := startOnPSM3(t)
	assert.ElementsMatch(t, []string{"eth0", "eth1"}, sender.Devices)
	assert.Len(t, sender.Lines(nccl.LogInfo, "provider psm3", "no standby"), 1)
	send, recv := harness.Connect(t, sender, receiver)
	harness.Transfer(t, send, recv, 8, mib)
}

// By itself psm3 would wait inside NCCL's call, and then abort the process.
func TestPSM3WithAPeerOutOfReach(t *testing.T) {
	t.Parallel()
	for name, peerNIC := range map[string]string{"on its subnet": "eth0", "on another subnet": "eth1"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			sender, receiver := startOnPSM3(t, "NCCL_SOCKET_IFNAME==eth1", "NCCL_WEFT_CONNECT_TIMEOUT=500ms")
			assert.Equal(t, "0", sender.Getenv("FI_PSM3_CONN_TIMEOUT"))
			sender.Host.Drop(`iifname "eth0"`)
			listener := receiver.Listen(slices.Index(receiver.Devices, peerNIC))
			require.Error(t, harness.Attempt(t, sender.Dial(slices.Index(sender.Devices, "eth0"), listener.Handle).Setup))
			sender.WarnedOnce("eth0", "beta")
		})
	}
}
