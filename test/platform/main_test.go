package platform

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/tool/finding"
	"weft/internal/tool/nccl"
	topotool "weft/internal/tool/topo"
	"weft/test/internal/harness"
	"weft/test/internal/softnic"
)

func TestMain(m *testing.M) { softnic.Main(m) }

var strict struct {
	sync.Once
	harness.StrictLayer
}

func strictLayer(t *testing.T) harness.StrictLayer {
	strict.Do(func() {
		directory := harness.Path(t, "build/test/platform")
		require.NoError(t, os.MkdirAll(directory, 0o755))
		strict.StrictLayer = harness.BuildStrictLayer(t, directory)
	})
	return strict.StrictLayer
}

// plan is what NCCL makes of a rank's devices, by the rules of its graph/topo.cc.
type plan struct {
	machine *topotool.Machine
	view    *topo.View
	file    *topo.Element
}

// planOf reads the variable and the file after init, as NCCL does, and requires that the library could load that.
func planOf(t *testing.T, r *harness.Rank, library topotool.Library) plan {
	t.Helper()
	p := plan{machine: topotool.ReadMachine(sysroot.Root(fmt.Sprintf("/proc/%d/root", r.PID())))}
	if name := r.Getenv(topo.EnvFile); name != "" {
		data, err := os.ReadFile(name)
		require.NoError(t, err)
		report := topotool.Check(data, p.machine, library)
		require.True(t, report.Loads && report.Findings.Count(finding.Problem) == 0, "%v in\n%s", report.Findings, data)
		p.file, err = topo.Parse(data)
		require.NoError(t, err)
		require.NotEmpty(t, p.file.Children[0].Get("arch"), "a communicator on a virtual interface would fail")
	}
	p.view = p.machine.View(p.file)
	for _, cpu := range p.view.CPUs {
		require.True(t, p.file == nil || cpu.FromFile, "NCCL up to 2.26 would take NUMA node %d for another host's", cpu.NUMA)
	}
	return p
}

func busID(device nccl.Properties) topo.BusID { return topo.BusID(path.Base(device.PCIPath)) }

// gbs is the most that NCCL plans to send from the first GPU through a device.
func (p plan) gbs(device nccl.Properties) float64 {
	ends := []*topo.Node{p.view.NodeOf(p.machine.GPUs()[0].ID), p.view.NodeOf(busID(device))}
	least := float64(device.Speed) / 8000
	for i, node := range ends {
		for ; node.Kind != topo.CPU && node.Lacks(ends[1-i]); node = node.Parent() {
			least = math.Min(least, node.Link.GBs())
		}
	}
	return least
}

func (p plan) distance(gpu int, device nccl.Properties) topo.Distance {
	return p.view.Distance(p.machine.GPUs()[gpu].ID, busID(device))
}

// getsGPUMemory goes by the first that NCCL has heard of the device's name.
func getsGPUMemory(device nccl.Properties, earlier ...nccl.Properties) bool {
	all := append(slices.Clone(earlier), device)
	return all[slices.IndexFunc(all, func(p nccl.Properties) bool { return p.Name == device.Name })].PtrSupport&nccl.PointerCUDA != 0
}

func writeFile(t *testing.T, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// weft runs the command where a rank would run, and returns its output without the layout.
func weft(t *testing.T, where harness.RankSpec, arguments ...string) string {
	t.Helper()
	library := harness.PlainLibrary(t)
	line := slices.Concat(where.Wrapper, []string{harness.Command(t)}, arguments)
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "NCCL_NET_PLUGIN=" + library, "NCCL_SOCKET_IFNAME==lo"}, where.Env...)
	output, err := cmd.CombinedOutput()
	require.Contains(t, []int{0, 1}, cmd.ProcessState.ExitCode(), "%v: %s", err, output)
	return strings.Join(strings.Fields(string(output)), " ")
}
