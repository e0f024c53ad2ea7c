package faults

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

func TestOneStartUpLine(t *testing.T) {
	t.Parallel()
	r := start(t, "NCCL_PROTO=Simple")
	r.Init()
	require.Len(t, r.Lines(nccl.LogInfo), 1, "a repeated init adds none")
	line := r.Lines(nccl.LogInfo)[0]
	assert.Contains(t, line, config.Release)
	assert.Contains(t, line, harness.ChosenBackend().InStartUpLine())
	// On libfabric 1.17, net is the better of the two TCP providers.
	for _, word := range []string{"(tcp|net)", "lo", "lanes?"} {
		assert.Regexp(t, `\b`+word+`\b`, line)
	}
	assert.Equal(t, []string{"lo"}, r.Devices)
	assert.Equal(t, harness.ChosenBackend() == harness.OFI, r.Usage().Libfabric != "", "libfabric is loaded")
}

func TestMissingLibfabricIsNamed(t *testing.T) {
	t.Parallel()
	r := start(t, harness.OFI.Setting(), harness.BreakLibraries(t, "libfabric"))
	declined(t, r, "libfabric.so.1", "libfabric1")
	assert.Empty(t, r.Getenv("NCCL_PROTO"), "the network that takes over may be fit for LL128")
}

func TestBadSettingsLeaveNoDevice(t *testing.T) {
	t.Parallel()
	for setting, fragments := range map[string][]string{
		"NCCL_SOCKET_IFNAME=nosuch0":                 {`NCCL_SOCKET_IFNAME="nosuch0"`, "lo (127.0.0.1)"},
		"NCCL_WEFT_WORKERS=many\r":                   {`NCCL_WEFT_WORKERS="many\r"`, "0 to 32"},
		"NCCL_WEFT_BACKEND=%s%n":                     {`NCCL_WEFT_BACKEND="%s%n"`, "auto, tcp, ofi or ib"},
		"NCCL_WEFT_PORT_RANGE=50100-50000":           {`NCCL_WEFT_PORT_RANGE="50100-50000"`},
		"NCCL_WEFT_CONNECT_TIMEOUT=soon":             {`NCCL_WEFT_CONNECT_TIMEOUT="soon"`},
		"FI_PROVIDER=nosuch":                         {"FI_PROVIDER", "nosuch"},
		"FI_PROVIDER=udp":                            {"FI_PROVIDER", "udp"},
		"FI_PROVIDER=^tcp,net NCCL_WEFT_BACKEND=ofi": {"FI_PROVIDER", "^tcp,net"},
	} {
		t.Run(setting, func(t *testing.T) {
			r := start(t, strings.Split(setting, " ")...)
			declined(t, r, fragments...)
			r.Init()
			assert.Empty(t, r.Devices, "a repeated init")
		})
	}
}

func TestProviderNamedTCPChoosesLibfabric(t *testing.T) {
	t.Parallel()
	mistyped := start(t, "FI_PROVIDER=\"TCP\"\r")
	mistyped.WarnedOnce("Write FI_PROVIDER=tcp")
	exchange(t, start(t, "FI_PROVIDER=tcp"), mistyped)
	assert.Len(t, mistyped.Lines(nccl.LogInfo, harness.OFI.InStartUpLine()), 1)
}

func TestRanksThatDifferInBackEndAreRefused(t *testing.T) {
	t.Parallel()
	sockets, libfabric := start(t, harness.TCP.Setting()), start(t, harness.OFI.Setting())
	refuse(t, sockets, libfabric)
	for _, r := range []*harness.Rank{sockets, libfabric} {
		r.WarnedOnce("different transports", "has tcp", "has ofi/tcp", "NCCL_WEFT_BACKEND")
	}
}

func TestSettingsMadeAfterProcessStartAreRead(t *testing.T) {
	t.Parallel()
	startThenSet := func(late string, env ...string) *harness.Rank {
		r := harness.RankSpec{Env: env}.Spawn(t)
		r.Setenv(late)
		r.Init()
		return r
	}
	declined(t, startThenSet("NCCL_WEFT_WORKERS=late"), `NCCL_WEFT_WORKERS="late"`)
	r := startThenSet("NCCL_SOCKET_IFNAME==lo", "NCCL_SOCKET_IFNAME=nosuch0")
	assert.Equal(t, []string{"lo"}, r.Devices)
}

// One pass of make test-slow puts a recent libfabric on LD_LIBRARY_PATH, so there the two ends differ.
func TestSystemLibfabricTalksToTheOneOnTheLibraryPath(t *testing.T) {
	t.Parallel()
	system, other := start(t, harness.OFI.Setting(), "LD_LIBRARY_PATH=", withWorkers), start(t, harness.OFI.Setting(), withWorkers)
	exchange(t, system, other)
	exchange(t, other, system)

	overridden := slices.ContainsFunc(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), func(folder string) bool {
		found, err := os.Stat(filepath.Join(folder, "libfabric.so.1"))
		mapped, _ := os.Stat(system.Usage().Libfabric)
		return err == nil && !os.SameFile(found, mapped)
	})
	assert.Equal(t, overridden, system.Usage().Libfabric != other.Usage().Libfabric)
}
