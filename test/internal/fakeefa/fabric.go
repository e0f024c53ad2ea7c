// Package fakeefa runs libfabric's real efa provider, from conda-forge, over a fake device.
//
// The device checks every key and range, delivers in any order, and reports the real one's error codes.
// It has no GPU memory, as that build of libfabric has no CUDA.
//
//	fabric := fakeefa.New(t, fakeefa.P5.WithNICs(4))
//	rank := harness.RankSpec{Env: fabric.Env(0)}.Start(t)
package fakeefa

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

const sources = "test/internal/fakeefa/testdata"

// maxNICs is MAX_NICS in testdata/efa.h.
const maxNICs = 32

// Fabric joins up to four hosts of one model, numbered from 0. It ends with the test.
type Fabric struct {
	Model
	t                 testing.TB
	file              *os.File
	sysfs             string
	libraries, device string
}

// New makes a fabric.
func New(t testing.TB, model Model) *Fabric {
	t.Helper()
	prefix, directory := harness.CondaPackage(t, "libfabric", "2.6"), t.TempDir()
	file, err := os.Create(filepath.Join(directory, "fabric"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, file.Close()) })
	f := &Fabric{
		Model: model, t: t, file: file, sysfs: filepath.Join(directory, "sys"), libraries: filepath.Join(prefix, "lib"),
		device: harness.CLibrary(t, "libfake-efa.so", sources,
			"-I"+filepath.Join(prefix, "include"), "-Wl,--version-script="+harness.Path(t, sources+"/exports.map")),
	}
	f.SetAbilities(model)
	f.writeSysfs()
	return f
}

// SetAbilities has the NICs answer as another model's from now on.
func (f *Fabric) SetAbilities(model Model) {
	require.NoError(f.t, binary.Write(io.NewOffsetWriter(f.file, 0), binary.NativeEndian, model.WithNICs(f.NICs).record()))
}

// Env returns the settings that put a process on one of the hosts, and have weft use efa there.
func (f *Fabric) Env(host int) []string {
	return append(f.DeviceEnv(host), "NCCL_WEFT_BACKEND=ofi", "FI_PROVIDER=efa")
}

// DeviceEnv is Env with no setting of weft's or libfabric's. weft then finds the NICs only under Wrapper.
func (f *Fabric) DeviceEnv(host int) []string {
	return []string{
		"LD_LIBRARY_PATH=" + f.libraries, "LD_PRELOAD=" + f.device,
		"SYSFS_PATH=" + f.sysfs, "FAKE_EFA_FABRIC=" + f.file.Name(), fmt.Sprint("FAKE_EFA_HOST=", host),
	}
}

// Counts is what one NIC holds and has done. It starts struct port in testdata/efa.h.
type Counts struct {
	QueuePairs, PinnedBytes uint64
	Sends, Writes, Reads    uint64
	// Overtakes counts the requests that ended before an earlier one.
	Overtakes uint64
}

type portRecord struct {
	Counts
	IsCut uint64
}

func portOffset(host, nic int) int64 {
	return int64(binary.Size(modelRecord{}) + (host*maxNICs+nic)*binary.Size(portRecord{}))
}

// Counts returns those of each of a host's NICs. A process must have used the fabric.
func (f *Fabric) Counts(host int) []Counts {
	f.t.Helper()
	counts := make([]Counts, f.NICs)
	for nic := range counts {
		record := io.NewSectionReader(f.file, portOffset(host, nic), int64(binary.Size(Counts{})))
		require.NoError(f.t, binary.Read(record, binary.NativeEndian, &counts[nic]))
	}
	return counts
}

// Cut drops all that a NIC sends to others or would get from them, as a lost link or a wrong security group does.
// The provider learns of it only when its requests time out.
func (f *Fabric) Cut(host, nic int) (repair func()) {
	set := func(isCut uint64) {
		record := io.NewOffsetWriter(f.file, portOffset(host, nic)+int64(binary.Size(Counts{})))
		require.NoError(f.t, binary.Write(record, binary.NativeEndian, isCut))
	}
	set(1)
	return func() { set(0) }
}
