package abi

import (
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/collective"
	"weft/test/internal/harness"
)

var hostProgram struct {
	sync.Once
	path string
}

func buildHostProgram(t *testing.T) string {
	hostProgram.Do(func() {
		hostProgram.path = filepath.Join(scratch, "host")
		harness.CompileC(t, "test/abi/testdata/*.c", "-Werror", "-I../../exports", "-o", hostProgram.path, "-ldl")
	})
	return hostProgram.path
}

// outcome is how a scenario ended, and the lines that it printed.
type outcome struct {
	ending       string
	infos, other []string
}

func runHost(t *testing.T, scenario string, env ...string) outcome {
	t.Helper()
	library, program := harness.PlainLibrary(t), buildHostProgram(t)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	host := exec.CommandContext(ctx, program, scenario)
	host.Env = slices.Concat(os.Environ(), []string{
		"HOST_PLUGIN=" + library, harness.ChosenBackend().Setting(), "NCCL_SOCKET_IFNAME==lo", "NCCL_WEFT_WORKERS=2", "NCCL_DEBUG=INFO",
	}, env)
	host.WaitDelay = time.Second
	output, err := host.CombinedOutput()
	require.NoError(t, ctx.Err(), "%s hangs:\n%s", scenario, output)
	var o outcome
	if err != nil {
		o.ending = err.Error()
	}
	for line := range strings.Lines(string(output)) {
		if strings.HasPrefix(line, "INFO ") {
			o.infos = append(o.infos, line)
		} else {
			o.other = append(o.other, line)
		}
	}
	return o
}

// printed requires a clean exit, and beside the INFO lines just one line for each fragment.
func (o outcome) printed(t *testing.T, fragments ...string) {
	t.Helper()
	require.Empty(t, o.ending, "%s", o.other)
	require.Len(t, o.other, len(fragments))
	for i, fragment := range fragments {
		assert.Contains(t, o.other[i], fragment)
	}
}

func TestSignalHandlersSurviveLoadingAndReloading(t *testing.T) { runHost(t, "handlers").printed(t) }

func TestSignalsStayOffThePluginsThreads(t *testing.T) { runHost(t, "wait_for_signal").printed(t) }

func TestUnhandledSignalsEndTheHostInSilence(t *testing.T) {
	for scenario, ending := range map[string]string{"terminate": "signal: terminated", "crash": "signal: segmentation fault"} {
		o := runHost(t, scenario)
		assert.Contains(t, o.ending, ending)
		assert.Empty(t, o.other)
	}
}

func TestForkUnderTrafficHarmsNoComm(t *testing.T) {
	runHost(t, "workers").printed(t, "cannot be used in a forked child")
}

func TestLingeringChildHidesNoDeath(t *testing.T) {
	runHost(t, "orphan").printed(t, "has exited or was killed", "has exited or was killed", "has exited or was killed")
}

func TestLibfabricOpenedByMPIIsShared(t *testing.T) {
	shared := runHost(t, "after_mpi", "FI_PROVIDER=tcp")
	shared.printed(t)
	assert.Contains(t, strings.Join(shared.infos, ""), "shares the libfabric")
	runHost(t, "after_mpi", harness.OFI.Setting(), "HOST_SETS_LATE=FI_UNIVERSE_SIZE").printed(t, "FI_UNIVERSE_SIZE may come too late")
}

func TestRanksForkedFromOneParentDrawDifferentNumbers(t *testing.T) {
	runHost(t, "siblings").printed(t)
}

func TestExitUnderTraffic(t *testing.T) {
	for _, workers := range []string{"0", "2", "0", "2"} {
		runHost(t, "exit_under_traffic", "NCCL_WEFT_WORKERS="+workers).printed(t)
	}
}

func TestOneCore(t *testing.T) {
	runHost(t, "one_core").printed(t)
	automatic := runHost(t, "one_core", "NCCL_WEFT_WORKERS=auto")
	automatic.printed(t)
	assert.Contains(t, strings.Join(automatic.infos, ""), "(0 with workers)")
}

func TestNullPointersFailOnlyTheirCall(t *testing.T) {
	runHost(t, "null_pointers").printed(t, slices.Repeat([]string{"was called with a NULL pointer"}, 14)...)
}

// This is the Go runtime's doing, and docs/compatibility.md describes it.
func TestSoftDescriptorLimitRises(t *testing.T) {
	runHost(t, "descriptor_limit").printed(t, "limit 999 of 1000")
}

func TestDeclinedInitWarnsOnceAndCanBeFinalized(t *testing.T) {
	runHost(t, "declined", "NCCL_WEFT_WORKER=2", "NCCL_WEFT_BACKEND=none").printed(t, "did you mean NCCL_WEFT_WORKERS?", "offers no device")
}

func TestStandardErrorIsDrainedAtExitAndHarmsNoHost(t *testing.T) {
	declines := []string{"NCCL_DEBUG=", "NCCL_WEFT_BACKEND=none"}
	exited := runHost(t, "load", declines...)
	slices.Sort(exited.other) // the two come by different threads
	exited.printed(t, "WARN NET/weft offers no device", "weft: not in use on ")
	for _, scenario := range []string{"full_stderr", "broken_stderr"} {
		runHost(t, scenario, declines...).printed(t, "offers no device")
	}
}

func TestAnErrorIsPrintedBeforeItsCallReturns(t *testing.T) {
	runHost(t, "die_at_error", "NCCL_DEBUG=").printed(t, "WARN NET/weft", "weft: ")
}

func TestLibraryExportsOnlyItsTablesAndStaysLoaded(t *testing.T) {
	library, err := elf.Open(harness.PlainLibrary(t))
	require.NoError(t, err)
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	require.NoError(t, err)
	var exported, want []string
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF && elf.ST_BIND(symbol.Info) != elf.STB_LOCAL {
			exported = append(exported, symbol.Name)
		}
	}
	for version := 6; version <= 12; version++ {
		want = append(want, fmt.Sprintf("ncclNetPlugin_v%d", version))
	}
	for version := collective.Oldest; version <= collective.Newest; version++ {
		want = append(want, fmt.Sprintf("ncclProfiler_v%d", version))
	}
	assert.ElementsMatch(t, append(want, "weftStartup_v1"), exported)

	flags, err := library.DynValue(elf.DT_FLAGS_1)
	require.NoError(t, err)
	require.Len(t, flags, 1)
	assert.NotZero(t, elf.DynFlag1(flags[0])&elf.DF_1_NODELETE, "the Go runtime cannot survive dlclose")

	needed, err := library.ImportedLibraries()
	require.NoError(t, err)
	assert.NotRegexp(t, "libfabric|libibverbs", needed, "these are opened at run time, so that a host may lack them")
}
