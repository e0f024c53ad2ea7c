// Softhost runs a program on a made-up host that has this machine's GPU and four software NICs:
//
//	softhost -build
//	softhost [-timed] [-gpus N] -gpu 0000:3b:00.0 PROGRAM ARGUMENT...
//
// The first form puts the NICs' library beside this executable, so that both can be taken to a machine without Go.
// The program holds all ranks. It may ask for the NICs' counters and for faults, as test/gpu/nics.h describes.
package main

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/test/internal/softnic"
)

const nics = 4

func main() {
	build := flag.Bool("build", false, "compile the library, and run nothing")
	timed := flag.Bool("timed", false, "the NICs take no time but that of their copies, and must not be broken")
	gpu := flag.String("gpu", "", "the GPU's PCI address")
	gpus := flag.Int("gpus", nics, "how many GPUs seem to share the NICs' PCI switch; with one, weft makes a device of several NICs")
	flag.Parse()
	t := new(outsideTest)
	executable, err := os.Executable()
	require.NoError(t, err)
	library := filepath.Join(filepath.Dir(executable), "libibverbs.so")
	switch {
	case *build:
		compiled, err := os.ReadFile(softnic.Library(t))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(library, compiled, 0o755))
	case *gpu == "" || flag.NArg() == 0:
		flag.Usage()
		t.exit(2)
	default:
		softnic.BecomeRoot()
		softnic.UseLibrary(library)
		t.exit(run(t, newHost(t, *gpu, *gpus, *timed), filepath.Dir(library), flag.Args()))
	}
}

func newHost(t *outsideTest, gpu string, gpus int, timed bool) *softnic.Host {
	nic := softnic.NICSpec{Profile: softnic.MLX5}
	nic.Profile.DMABuf = false // nothing in a process can tell which memory a real one stands for
	fabric := softnic.New(t, softnic.HostSpec{
		RealGPU: gpu, Switches: []softnic.SwitchSpec{{GPUs: gpus, NICs: slices.Repeat([]softnic.NICSpec{nic}, nics)}},
	})
	if timed {
		fabric.Set(func(k *softnic.Knobs) { k.Latency, k.CopyLimit = 0, math.MaxInt })
		fabric.SplitLocks()
	}
	return fabric.Hosts[0]
}

// run returns the program's exit status.
func run(t *outsideTest, host *softnic.Host, libraries string, command []string) int {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	require.NoError(t, err)
	go serve(host, os.NewFile(uintptr(ends[0]), "requests"))
	program := exec.Command(command[0], command[1:]...)
	program.Stdout, program.Stderr, program.ExtraFiles = os.Stdout, os.Stderr, []*os.File{os.NewFile(uintptr(ends[1]), "requests")}
	program.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: unix.SIGKILL}
	// NCCL asks for libibverbs.so, and must not find the machine's own.
	searchPath := slices.Insert(filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")), 0, libraries)
	program.Env = append(os.Environ(), host.Env("TWO_RANKS_NICS_FD=3", "LD_LIBRARY_PATH="+strings.Join(searchPath, ":"))...)
	err = program.Run()
	if exit := new(exec.ExitError); errors.As(err, &exit) && exit.Exited() {
		return exit.ExitCode()
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "softhost: %s: %v\n", command[0], err)
		return 1
	}
	return 0
}
