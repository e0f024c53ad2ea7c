package snapshot

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot"
	"weft/internal/host/sysroot/systree"
)

func saved(t *testing.T, content []byte) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "host.tar.gz")
	require.NoError(t, os.WriteFile(name, content, 0o600))
	return name
}

func TestKeepsWhatMatchesAndTheLinksToIt(t *testing.T) {
	s := New(systree.Build(t, systree.Files{
		"/sys/class/net/eth0": systree.Link("../../devices/nic"), "/sys/class/net/loop": systree.Link("loop"),
		"/sys/devices/nic/mtu": "9000", "/sys/devices/nic/other": "unwanted",
	}))
	s.Copy("/sys/class/net/*/mtu", "/sys/absent")
	var archive bytes.Buffer
	require.NoError(t, s.Write(&archive))

	root, release, err := Open(saved(t, archive.Bytes()))
	require.NoError(t, err)
	assert.Equal(t, "9000", root.Text("/sys/class/net/eth0/mtu"))
	assert.Equal(t, []string{"mtu"}, root.List("/sys/devices/nic"))
	release()
	assert.NoDirExists(t, string(root))
}

func TestRefusesBadArchivesAndLeavesNothing(t *testing.T) {
	outside, scratch := t.TempDir(), t.TempDir()
	for wanted, headers := range map[string][]tar.Header{
		"lies outside it":      {{Name: "../file"}},
		`"/file" lies outside`: {{Name: "/file"}},
		"escapes":              {{Name: "sys", Typeflag: tar.TypeSymlink, Linkname: outside}, {Name: "sys/file"}},
		"is not a file":        {{Name: "sys/pipe", Typeflag: tar.TypeFifo}},
		"larger than 8 MiB":    {{Name: "sys/file", Size: int64(sysroot.MaxFile) + 1}},
		"neither sys nor proc": {{Name: "file"}},
	} {
		var archive bytes.Buffer
		packer := gzip.NewWriter(&archive)
		writer := tar.NewWriter(packer)
		for _, header := range headers {
			require.NoError(t, writer.WriteHeader(&header))
		}
		require.NoError(t, packer.Close())
		name := saved(t, archive.Bytes())
		t.Setenv("TMPDIR", scratch)
		_, _, err := Open(name)
		require.ErrorContains(t, err, wanted)
	}
	_, _, err := Open(saved(t, []byte("this is plain text")))
	require.ErrorContains(t, err, "is not a usable snapshot")
	for _, dir := range []string{outside, scratch} {
		left, err := os.ReadDir(dir)
		require.NoError(t, err)
		assert.Empty(t, left)
	}
}

func TestRefusesWhatExpandsOrNeverEnds(t *testing.T) {
	pack := func(headers int, header func(i int) tar.Header) string {
		var archive bytes.Buffer
		packer, _ := gzip.NewWriterLevel(&archive, gzip.BestSpeed)
		writer := tar.NewWriter(packer)
		for i := range headers {
			require.NoError(t, writer.WriteHeader(new(header(i))))
		}
		require.NoError(t, errors.Join(writer.Close(), packer.Close()))
		return saved(t, archive.Bytes())
	}
	// A few hundred links show one table a thousand times.
	links := systree.Files{}
	for i := range 100 {
		links[fmt.Sprint("/sys/class/infiniband/mlx5_", i)] = systree.Link("/device")
		links[fmt.Sprint("/device/ports/", i)] = systree.Link("/port")
		links[fmt.Sprint("/port/gids/", i)] = ""
	}
	huge := saved(t, nil)
	require.NoError(t, os.Truncate(huge, int64(maxPacked)+1))
	for wanted, name := range map[string]string{
		"is a device": "/dev/zero", "larger than the limit of 64 MiB": huge, "entries under /sys": string(systree.Build(t, links)),
		"more than 400000 entries": pack(maxEntries/maxDepth+1, func(i int) tar.Header { return tar.Header{Name: fmt.Sprint(i, strings.Repeat("/a", maxDepth))} }),
	} {
		_, _, err := Open(name)
		assert.ErrorContains(t, err, wanted)
	}
}
