package fabrics

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/conformance"
	"weft/ofi/libfabric"
	"weft/test/internal/harness"
)

var everyCase = flag.Bool("every-case", false, "run the whole conformance suite on every provider and transfer, which takes many minutes")

// Each provider gets the whole suite with its own transfer, on the recent libfabric
// where it can: the old one takes a fifth of a second to load.
const (
	one     = "^random-traffic$"
	whole   = ""
	few     = "^(random-traffic|killed-receiver|killed-with-backlog|abort-receiver)$"
	hardest = "^(random-traffic|connect-under-traffic|killed-sender|killed-with-backlog|abort-receiver|abort-sender|abort-with-stopped-peer)$"
)

// spoilFreedMemory turns a provider's use of freed memory into a crash.
const spoilFreedMemory = "GLIBC_TUNABLES=glibc.malloc.perturb=165:glibc.malloc.tcache_count=0"

// closeOverBacklog has rxm close a dead connection with completions unread, as it otherwise does only by chance.
const closeOverBacklog = "FI_OFI_RXM_CQ_EQ_FAIRNESS=1"

var recent = libfabric.NewVersion(1, 20)

func isRecent(t *testing.T) bool {
	library, err := libfabric.Load()
	require.NoError(t, err)
	return library.Version >= recent
}

// test/abi runs the suite with the defaults. A machine with few cores would never choose workers by itself.
func TestConformanceWithWorkers(t *testing.T) {
	env := []string{"NCCL_SOCKET_IFNAME=lo", "NCCL_WEFT_WORKERS=2", harness.OFI.Setting()}
	harness.CheckConformance(t, whole, conformance.Options{Library: harness.Library(t), Env: env})
}

func TestConformanceOverIPv6(t *testing.T) {
	env := []string{"NCCL_SOCKET_IFNAME=lo", "NCCL_WEFT_WORKERS=2", "NCCL_SOCKET_FAMILY=AF_INET6", harness.OFI.Setting()}
	harness.CheckConformance(t, "^(self-connection|many-pending|every-size|random-traffic|killed-sender)$",
		conformance.Options{Library: harness.Library(t), Env: env})
}

func TestConformanceOnSharedEndpoints(t *testing.T) {
	t.Parallel()
	named := func(provider string, more ...string) []string {
		return append([]string{"FI_PROVIDER=" + provider, "NCCL_WEFT_OFI_ENDPOINT=rdm"}, more...)
	}
	strict := func(provider harness.Provider, more ...string) []string {
		return slices.Concat(layer(t).Env(provider), named(string(provider), more...))
	}
	const write, tagged = "NCCL_WEFT_OFI_TRANSFER=write", "NCCL_WEFT_OFI_TRANSFER=tagged"
	t.Cleanup(removeLeftoverMemory(t))
	for name, run := range map[string]struct {
		onOld, onRecent string
		env             []string
	}{
		"tcp":         {whole, whole, named("tcp")}, // which is net on 1.17
		"tcp tagged":  {hardest, hardest, named("tcp", tagged)},
		"tcp workers": {one, hardest, named("tcp", "NCCL_WEFT_WORKERS=2")},
		"tcp rxm":     {hardest, whole, named("tcp;ofi_rxm", closeOverBacklog)},
		"shm":         {hardest, whole, named("shm")},
		"shm tagged":  {one, hardest, named("shm", tagged)},
		"cxi":         {one, whole, strict(harness.CXI)},
		"opx":         {one, whole, strict(harness.OPX)},
		"opx write":   {one, hardest, strict(harness.OPX, write)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cases := run.onOld
			if isRecent(t) {
				cases = run.onRecent
			}
			check(t, cases, conformance.Options{Library: harness.SharedTCPLibrary(t), Shrink: 64, Stretch: 2, Env: run.env})
		})
	}
}

func check(t *testing.T, pattern string, options conformance.Options) {
	if *everyCase {
		pattern = whole
	}
	options.Env = append([]string{"NCCL_SOCKET_IFNAME=lo", "NCCL_WEFT_BACKEND=ofi", spoilFreedMemory, "GORACE=atexit_sleep_ms=0"}, options.Env...)
	harness.CheckConformance(t, pattern, options)
}

// removeLeftoverMemory clears away the files of shm endpoints that ranks left
// open. Each is named for its process: pid:uid:endpoint.
func removeLeftoverMemory(t *testing.T) func() {
	list := func() []string {
		files, err := filepath.Glob("/dev/shm/[0-9]*:" + strconv.Itoa(os.Getuid()) + ":[0-9]*")
		require.NoError(t, err)
		return files
	}
	before := list()
	return func() {
		for _, file := range list() {
			name, _, _ := strings.Cut(filepath.Base(file), ":")
			if pid, err := strconv.Atoi(name); err == nil && !slices.Contains(before, file) && unix.Kill(pid, 0) == unix.ESRCH {
				assert.NoError(t, os.Remove(file))
			}
		}
	}
}

// Starting libfabric takes seconds under emulation, so each release gets few cases.
func TestConformanceOnSoftRoCE(t *testing.T) {
	t.Parallel()
	seconds, cases := "300", "^(every-size|killed-with-backlog|abort-receiver)$"
	if *everyCase {
		seconds, cases = "1800", whole
	}
	// Soft-RoCE's completion queues are too short for rxm's default of 256 peers.
	guest := exec.CommandContext(t.Context(), harness.Path(t, "scripts/rxe-vm"), "--rails", "1", "--timeout", seconds, "--", "env",
		"FI_PROVIDER=verbs;ofi_rxm", "FI_UNIVERSE_SIZE=16", "NCCL_WEFT_BACKEND=ofi", spoilFreedMemory, closeOverBacklog,
		harness.Command(t), "check", "--device", "0,1", "--shrink", "256", "--stretch", "5", "--run", cases, harness.PlainLibrary(t))
	guest.Dir = t.TempDir()
	output, err := guest.CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Regexp(t, `\n[1-9]\d* passed, 0 failed`, string(output))
}
