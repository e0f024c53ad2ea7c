package nic

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

// eceOptions returns those in effect on the first connection of the host's first two NICs.
func eceOptions(h *softnic.Host) [2]uint32 {
	return [2]uint32{connections(h.NICs[0])[0].ECEOptions, connections(h.NICs[1])[0].ECEOptions}
}

func TestADriverThatRefusesECEAndRelaxedOrdering(t *testing.T) {
	for i, end := range []string{"sender", "receiver"} {
		t.Run(end, func(t *testing.T) {
			onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 2), nil, func(h *softnic.Host) {
				refuser, other := h.NICs[i], h.NICs[1-i]
				h.NICs[1].Set(func(k *softnic.Knobs) { k.ECEOptions = 0b110 })
				refuser.Refuse(softnic.SetECE, unix.EOPNOTSUPP)
				refuser.Refuse(softnic.RegisterRelaxed, unix.EINVAL)
				p := load(t)
				p.Link().Carry(64 << 10)
				p.Link().Carry(64 << 10)
				assert.Equal(t, [2]uint32{0b011, 0b110}, eceOptions(h), "each end keeps its own")
				p.LoggedOnce(refuser.Name, "without enhanced connection establishment", "not supported")
				p.LoggedOnce(refuser.Name, "without relaxed ordering")
				assert.Equal(t, []bool{true}, distinct(regionsOf(other, 64<<10), isRelaxed), "only its own rail goes without")
			})
		})
	}
}

// usesTheNewCalls requires ECE, relaxed ordering and dma-buf of a library.
func usesTheNewCalls(t *testing.T, h *softnic.Host, p *inprocess.Plugin) {
	h.NICs[1].Set(func(k *softnic.Knobs) { k.ECEOptions = 0b110 })
	l := p.Link()
	l.Deliver(newGPUMessage(t, l, h, 64<<10, byDescriptor))
	assert.Equal(t, [2]uint32{0b010, 0b010}, eceOptions(h), "the sender adopts what both have")
	assert.Contains(t, h.NICs[1].Regions(), softnic.Region{Bytes: 64 << 10, GPU: true, DMABuf: true, Relaxed: true, Writable: true})
}

func withOnlyDMABuf() softnic.HostSpec {
	spec := softnic.Server(softnic.MLX5RoCE, 2)
	spec.NoPeerMemory, spec.DMABuf = true, true
	return spec
}

func TestNewCallsAreUsed(t *testing.T) {
	onHost(t, withOnlyDMABuf(), nil, func(h *softnic.Host) { usesTheNewCalls(t, h, load(t)) })
}

func TestBuildWithOldRdmaCoreUsesNewCalls(t *testing.T) {
	const variable = "WEFT_TEST_OLD_BUILD"
	library := os.Getenv(variable)
	if library == "" {
		if library = buildWithOldHeaders(t); library == "" {
			return
		}
	}
	onHost(t, withOnlyDMABuf(), []string{variable + "=" + library}, func(h *softnic.Host) { usesTheNewCalls(t, h, inprocess.Load(t, library)) })
}

// buildWithOldHeaders builds the plugin against a verbs.h that has no relaxed ordering, ECE or dma-buf.
func buildWithOldHeaders(t *testing.T) (library string) {
	prefix, err := harness.OldRdmaCore()
	require.NoError(t, err)
	if prefix == "" {
		return ""
	}
	// The folder's name is a part of the Go tool's cache keys, so it stays the same.
	include := harness.Path(t, "build/test/old-headers/include")
	for _, folder := range []string{"infiniband", "rdma"} {
		paths, err := filepath.Glob(filepath.Join(prefix, "include", folder, "*.h"))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		require.NoError(t, os.MkdirAll(filepath.Join(include, folder), 0o755))
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			text = regexp.MustCompile(`(?m)^.*ACCESS_RELAXED_ORDERING.*\n`).ReplaceAll(text, nil)
			require.NoError(t, os.WriteFile(filepath.Join(include, folder, filepath.Base(path)), text, 0o644))
		}
	}
	// An added file gives the headers to the binding alone, which spares a build of all else. It compiles only with the old ones.
	added, overlay := filepath.Join(t.TempDir(), "old.go"), filepath.Join(t.TempDir(), "overlay.json")
	const source = `package verbs

// #cgo CFLAGS: "-I%s"
// #include <infiniband/verbs.h>
// enum { IBV_ACCESS_RELAXED_ORDERING, ibv_set_ece, ibv_reg_dmabuf_mr };
import "C"
`
	require.NoError(t, os.WriteFile(added, fmt.Appendf(nil, source, include), 0o644))
	require.NoError(t, os.WriteFile(overlay, fmt.Appendf(nil, `{"Replace": {%q: %q}}`, harness.Path(t, "ib/verbs/old.go"), added), 0o644))
	library = harness.Path(t, "build/test/old-headers/weft.so")
	compiler := exec.Command("go", "build", "-overlay", overlay, "-buildmode=c-shared", "-o", library, "weft/exports")
	output, err := compiler.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return library
}
