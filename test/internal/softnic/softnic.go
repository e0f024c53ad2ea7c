// Package softnic is a libibverbs in software, with made-up hosts around it. The built plugin runs on it unchanged,
// in any number of processes. It needs user namespaces or root, and no RDMA in the kernel.
//
// A suite's TestMain calls Main. A test describes its hosts, and starts ranks on them:
//
//	spec := softnic.Server(softnic.MLX5, 2) // two GPUs, each with a NIC under its own PCI switch
//	fabric := softnic.New(t, spec, spec)
//	alpha, beta := fabric.Hosts[0], fabric.Hosts[1]
//	job := harness.JobSpec{A: alpha.Rank(), B: beta.Rank("NCCL_IB_TIMEOUT=12")}.Start(t)
//
//	before := alpha.NICs[1].Counters()
//	alpha.NICs[0].Ports[0].Down() // or Port.Set, NIC.Reset, NIC.Refuse, NIC.Set
//	job.AwaitTraffic()
//	assert.Positive(t, alpha.NICs[1].Counters().Since(before).Doorbells)
//
// Host.Env puts any other program on a host, such as the ranks of a conformance case. Host.Run puts the
// test's own body there, where it can load the plugin and hand it GPU memory:
//
//	host := softnic.New(t, spec).Hosts[0]
//	host.Run(t, nil, func() {
//		buffer := host.GPUs[0].Alloc(4096) // the plugin gets buffer.Memory, and the test looks at buffer.Contents
//		...
//	})
//
// The C files here are the NICs, and libibverbs/ has the calls. All state is in shared memory (fabric.h). Whoever
// polls a completion queue does the work that is due, and the test's process does it every millisecond.
package softnic

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
	"weft/test/internal/harness"
)

// Main runs a suite, or the role of a child.
func Main(m *testing.M, roles ...child.Role) {
	harness.RunChild(m, roles...)
	BecomeRoot()
	os.Exit(m.Run())
}

// BecomeRoot starts the program again in a user namespace, unless it is root. Ranks must
// mount their hosts' files, and reach each other's memory.
func BecomeRoot() {
	if os.Geteuid() == 0 {
		return
	}
	unshare, err := exec.LookPath("unshare")
	if err == nil {
		err = unix.Exec(unshare, append([]string{"unshare", "--user", "--map-root-user", "--"}, os.Args...), os.Environ())
	}
	fmt.Fprintln(os.Stderr, "enter a user namespace:", err)
	os.Exit(1)
}

var built struct {
	sync.Mutex
	path string
}

// UseLibrary names a copy of Library, for a machine that cannot compile it.
func UseLibrary(path string) {
	built.Lock()
	defer built.Unlock()
	built.path = path
}

// Library returns the path of libibverbs.so.1, which is compiled when a source has changed.
func Library(t testing.TB) string {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	if built.path != "" {
		return built.path
	}
	folder := harness.Path(t, "test/internal/softnic")
	// The patterns are well-formed.
	nics, _ := filepath.Glob(folder + "/*.[ch]")
	calls, _ := filepath.Glob(folder + "/libibverbs/*")
	digest := sha256.New()
	arguments := []string{"-O2", "-Werror", "-shared", "-fPIC", "-Wl,-soname,libibverbs.so.1,--version-script=" + folder + "/libibverbs/exports.map"}
	for _, source := range append(nics, calls...) {
		text, err := os.ReadFile(source)
		require.NoError(t, err)
		digest.Write(text)
	}
	for _, source := range nics {
		if filepath.Ext(source) == ".c" {
			arguments = append(arguments, source)
		}
	}
	path := harness.Path(t, fmt.Sprintf("build/test/softnic/%.8x/libibverbs.so.1", digest.Sum(nil)))
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		// Another suite may be compiling it too.
		draft := path + "." + rand.Text()
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		harness.CompileC(t, "test/internal/softnic/libibverbs/*.c", append(arguments, "-o", draft)...)
		require.NoError(t, os.Rename(draft, path))
	}
	built.path = path
	return path
}
