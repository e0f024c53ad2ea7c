package generate_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
	"weft/internal/tool/topo/generate"
)

var forNCCL = generate.Options{Library: topotool.NCCL}

func read(t *testing.T, layers ...systree.Files) *topotool.Machine {
	t.Helper()
	return topotool.ReadMachine(systree.Build(t, layers...))
}

// outline gives each cpu's number and, in brackets, what each switch holds.
func outline(e *topo.Element) string {
	var inside []string
	for _, child := range e.Children {
		inside = append(inside, outline(child))
	}
	switch all := strings.Join(inside, " "); {
	case e.Name == "cpu":
		return e.Get("numaid") + ":" + all
	case e.Get("class") == topo.SwitchClass:
		return "[" + all + "]"
	case all != "":
		return all
	}
	return strings.TrimPrefix(e.Get("busid"), "0000:") + e.Get("name")
}

// load requires a file that the guest's check has nothing against, and returns NCCL's view with it.
func load(t *testing.T, result generate.Result, guest *topotool.Machine) *topo.View {
	t.Helper()
	report := topotool.Check([]byte(topo.Format(result.File)), guest, topotool.NCCL)
	require.Empty(t, report.Findings, topo.Format(result.File))
	assert.NotEmpty(t, result.File.Children)
	return guest.View(report.File)
}
