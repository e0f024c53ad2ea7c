package softnic

// #include "fabric.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"go.uber.org/atomic"
	"golang.org/x/sys/unix"

	"weft/test/internal/harness"
)

// These tell the library where it is. libibverbs/host.c reads them.
const (
	fabricVariable   = "SOFTNIC_FABRIC"
	rootVariable     = "SOFTNIC_ROOT"
	hostVariable     = "SOFTNIC_HOST"
	hostnameVariable = "SOFTNIC_HOSTNAME"
)

// Fabric is some hosts and the networks between their NICs. It ends with the test.
type Fabric struct {
	Hosts []*Host

	t      testing.TB
	shared *C.struct_fabric
	file   string // of the shared memory
	folder string // has each host's files
	// joined says that the test's parent has made the fabric, and this process only names its parts.
	joined     bool
	nics, gpus int
	hasRealGPU atomic.Bool
}

// New makes a fabric. In the body of Host.Run it returns the one that the parent has made.
func New(t testing.TB, hosts ...HostSpec) *Fabric {
	t.Helper()
	f := &Fabric{t: t, joined: harness.IsIsolated() && os.Getenv(fabricVariable) != ""}
	if f.joined {
		f.join()
	} else {
		f.create()
	}
	for _, spec := range hosts {
		f.Hosts = append(f.Hosts, f.addHost(spec))
	}
	return f
}

func (f *Fabric) create() {
	fd, err := unix.MemfdCreate("softnic", unix.MFD_CLOEXEC)
	require.NoError(f.t, err)
	f.shared, err = C.fabric_create(C.int(fd))
	require.NotNil(f.t, f.shared, "map the fabric: %v", err)
	f.file, f.folder = fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), fd), f.t.TempDir()
	stop := every(time.Millisecond, f.work())
	f.t.Cleanup(func() {
		stop()
		require.NoError(f.t, unix.MunmapPtr(unsafe.Pointer(f.shared), C.FABRIC_BYTES))
		require.NoError(f.t, unix.Close(fd))
	})
}

// join finds the memory that the preloaded library has mapped.
func (f *Fabric) join() {
	f.file, f.folder = os.Getenv(fabricVariable), filepath.Dir(os.Getenv(rootVariable))
	file, err := os.Open(f.file)
	require.NoError(f.t, err)
	defer file.Close()
	var address uint64
	require.NoError(f.t, binary.Read(file, binary.NativeEndian, &address))
	f.shared = (*C.struct_fabric)(unsafe.Add(nil, address))
}

// work returns what keeps the NICs going while no rank polls.
func (f *Fabric) work() func() {
	const reapEvery = 20
	turn := 0
	return func() {
		if f.hasRealGPU.Load() {
			return
		}
		defer f.lock()()
		if turn++; turn%reapEvery == 0 {
			C.fabric_reap(f.shared)
		}
		C.fabric_run(f.shared)
	}
}

// every calls work in the background, until it is stopped.
func every(period time.Duration, work func()) (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(period); ; work() {
			select {
			case <-stopped:
				return
			case <-ticks:
			}
		}
	})
	return sync.OnceFunc(func() {
		close(stopped)
		running.Wait()
	})
}

// lock stops all NICs. The mutex belongs to the thread.
func (f *Fabric) lock() (unlock func()) {
	runtime.LockOSThread()
	C.fabric_lock(f.shared)
	return func() {
		C.fabric_unlock(f.shared)
		runtime.UnlockOSThread()
	}
}

// Counters returns the sum over all NICs.
func (f *Fabric) Counters() (sum Counters) {
	for _, h := range f.Hosts {
		sum = sum.plus(h.Counters(), 1)
	}
	return sum
}

// Set changes the knobs of all NICs.
func (f *Fabric) Set(change func(*Knobs)) {
	for _, h := range f.Hosts {
		for _, n := range h.NICs {
			n.Set(change)
		}
	}
}

// SplitLocks is for a benchmark whose ranks run side by side. No rank then waits for the copies of another, and a completion
// is counted when it is polled. It precedes the ranks, and nothing may be broken afterwards.
func (f *Fabric) SplitLocks() {
	defer f.lock()()
	f.shared.splits_locks = true
}

// as views a C struct as the Go type that is laid out like it.
func as[Go, Raw any](raw *Raw) *Go { return (*Go)(unsafe.Pointer(raw)) }

var (
	_ [C.sizeof_struct_limits]byte   = [unsafe.Sizeof(Limits{})]byte{}
	_ [C.sizeof_struct_knobs]byte    = [unsafe.Sizeof(Knobs{})]byte{}
	_ [C.sizeof_struct_cable]byte    = [unsafe.Sizeof(Cable{})]byte{}
	_ [C.sizeof_struct_counters]byte = [unsafe.Sizeof(Counters{})]byte{}
)
