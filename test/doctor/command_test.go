package doctor

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/test/built"
	"weft/test/netns"
)

// run is one weft doctor process.
type run struct {
	*exec.Cmd
	out, complaints bytes.Buffer
}

// start runs weft doctor with the given variables and no others of NCCL's. The loader can find weft.
func start(t *testing.T, host *netns.Host, environ []string, arguments ...string) *run {
	t.Helper()
	r := &run{Cmd: host.Command(slices.Concat([]string{built.Command(t), "doctor"}, arguments)...)}
	libraries := strings.TrimSuffix(filepath.Dir(built.PlainLibrary(t))+":"+os.Getenv("LD_LIBRARY_PATH"), ":")
	r.Env = append([]string{"PATH=" + os.Getenv("PATH"), "LD_LIBRARY_PATH=" + libraries}, environ...)
	r.Stdout, r.Stderr = &r.out, &r.complaints
	require.NoError(t, r.Start())
	t.Cleanup(func() { _ = r.Process.Kill() })
	return r
}

func (r *run) wait(t *testing.T, status int) *run {
	t.Helper()
	_ = r.Wait() // the status says it all
	require.Equal(t, status, r.ProcessState.ExitCode(), "%s%s", &r.out, &r.complaints)
	return r
}

// words is the output without its layout.
func (r *run) words() string { return strings.Join(strings.Fields(r.out.String()), " ") }

func twoHosts(t *testing.T) (node1, node2 *netns.Host) {
	t.Helper()
	node1 = netns.New(t, "node1")
	node2 = node1.Neighbour("node2")
	node1.Join(node2, "rail0", "10.0.0.1/24", "10.0.0.2/24")
	return node1, node2
}
