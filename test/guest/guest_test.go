package guest

import (
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/built"
)

// patience is how long a scene may take before it counts as a hang.
const patience = 20 * time.Second

var hostProgram string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "weft-guest")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	hostProgram = filepath.Join(dir, "host")
	sources, _ := filepath.Glob("testdata/*.c") // the pattern is well formed
	arguments := slices.Concat([]string{"-Wall", "-Werror", "-I../../exports", "-o", hostProgram}, sources, []string{"-ldl", "-pthread"})
	if output, err := exec.Command("cc", arguments...).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("build the host: %v\n%s", err, output))
	}
	m.Run()
}

// outcome is how a scene ended, and the lines that it printed.
type outcome struct {
	ending       string
	infos, other []string
}

func run(t *testing.T, scene string, env ...string) outcome {
	t.Helper()
	library := built.PlainLibrary(t)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	host := exec.CommandContext(ctx, hostProgram, scene)
	host.Env = slices.Concat(os.Environ(), []string{"HOST_PLUGIN=" + library, "NCCL_SOCKET_IFNAME==lo", "NCCL_WEFT_WORKERS=2", "NCCL_DEBUG=INFO"}, env)
	host.WaitDelay = time.Second
	output, err := host.CombinedOutput()
	require.NoError(t, ctx.Err(), "%s hangs:\n%s", scene, output)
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

// says requires a clean exit, and beside the INFO lines just one line for each fragment.
func (o outcome) says(t *testing.T, fragments ...string) {
	t.Helper()
	require.Empty(t, o.ending, "%s", o.other)
	require.Len(t, o.other, len(fragments))
	for i, fragment := range fragments {
		assert.Contains(t, o.other[i], fragment)
	}
}

func TestF16HandlersSurviveLoadingAndReloading(t *testing.T) { run(t, "handlers").says(t) }

func TestSignalsStayOffThePluginsThreads(t *testing.T) { run(t, "wait_for_signal").says(t) }

func TestUnhandledSignalsEndTheHostInSilence(t *testing.T) {
	for scene, ending := range map[string]string{"terminate": "signal: terminated", "crash": "signal: segmentation fault"} {
		o := run(t, scene)
		assert.Contains(t, o.ending, ending)
		assert.Empty(t, o.other)
	}
}

func TestF15ForkUnderTraffic(t *testing.T) {
	run(t, "workers").says(t, "cannot be used in a forked child")
}

func TestLingeringChildHidesNoDeath(t *testing.T) {
	run(t, "orphan").says(t, "has exited or was killed", "has exited or was killed", "has exited or was killed")
}

func TestF17LibfabricOpenedByMPI(t *testing.T) {
	shared := run(t, "after_mpi", "FI_PROVIDER=tcp")
	shared.says(t)
	assert.Contains(t, strings.Join(shared.infos, ""), "shares the libfabric")
	run(t, "after_mpi", "HOST_SETS_LATE=FI_UNIVERSE_SIZE").says(t, "FI_UNIVERSE_SIZE may come too late")
}

func TestExitUnderTraffic(t *testing.T) {
	for _, workers := range []string{"0", "2", "0", "2"} {
		run(t, "exit_under_traffic", "NCCL_WEFT_WORKERS="+workers).says(t)
	}
}

func TestOneCore(t *testing.T) {
	run(t, "one_core").says(t)
	automatic := run(t, "one_core", "NCCL_WEFT_WORKERS=auto")
	automatic.says(t)
	assert.Contains(t, strings.Join(automatic.infos, ""), "(0 with workers)")
}

func TestNullPointersFailOnlyTheirCall(t *testing.T) {
	run(t, "null_pointers").says(t, slices.Repeat([]string{"was called with a NULL pointer"}, 14)...)
}

// This is the Go runtime's doing, and docs/compatibility.md tells of it.
func TestSoftDescriptorLimitRises(t *testing.T) {
	run(t, "descriptor_limit").says(t, "limit 999 of 1000")
}

func TestDeclinedInitWarnsOnceAndCanBeFinalized(t *testing.T) {
	run(t, "declined", "NCCL_WEFT_WORKER=2", "NCCL_WEFT_BACKEND=none").says(t, "did you mean NCCL_WEFT_WORKERS?", "offers no device")
}

func TestStandardErrorIsDrainedAtExitAndHarmsNoHost(t *testing.T) {
	declines := []string{"NCCL_DEBUG=", "NCCL_WEFT_BACKEND=none"}
	exited := run(t, "load", declines...)
	slices.Sort(exited.other) // the two come by different threads
	exited.says(t, "WARN NET/weft offers no device", "weft: not in use on ")
	for _, scene := range []string{"full_stderr", "broken_stderr"} {
		run(t, scene, declines...).says(t, "offers no device")
	}
}

func TestAnErrorIsPrintedBeforeItsCallReturns(t *testing.T) {
	run(t, "die_at_error", "NCCL_DEBUG=").says(t, "WARN NET/weft", "weft: ")
}

func TestLibraryExportsOnlyItsTablesAndStaysLoaded(t *testing.T) {
	library, err := elf.Open(built.PlainLibrary(t))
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
	assert.ElementsMatch(t, want, exported)

	flags, err := library.DynValue(elf.DT_FLAGS_1)
	require.NoError(t, err)
	require.Len(t, flags, 1)
	assert.NotZero(t, elf.DynFlag1(flags[0])&elf.DF_1_NODELETE, "the Go runtime cannot survive dlclose")

	needed, err := library.ImportedLibraries()
	require.NoError(t, err)
	assert.NotRegexp(t, "libfabric|libibverbs", needed, "these are opened at run time, so that a host may lack them")
}
