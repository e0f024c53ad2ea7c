package command

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

// doctorRun is one weft doctor process.
type doctorRun struct {
	*exec.Cmd
	out, stderr bytes.Buffer
}

// startDoctor runs weft doctor with the given variables and no others of NCCL's. The loader can find weft.
func startDoctor(t *testing.T, host *harness.Host, environ []string, arguments ...string) *doctorRun {
	t.Helper()
	r := &doctorRun{Cmd: host.Command(slices.Concat([]string{harness.Command(t), "doctor"}, arguments)...)}
	libraries := strings.TrimSuffix(filepath.Dir(harness.PlainLibrary(t))+":"+os.Getenv("LD_LIBRARY_PATH"), ":")
	r.Env = append([]string{"PATH=" + os.Getenv("PATH"), "LD_LIBRARY_PATH=" + libraries}, environ...)
	r.Stdout, r.Stderr = &r.out, &r.stderr
	require.NoError(t, r.Start())
	t.Cleanup(func() { _ = r.Process.Kill() })
	return r
}

func (r *doctorRun) wait(t *testing.T, status int) *doctorRun {
	t.Helper()
	_ = r.Wait() // the status says it all
	require.Equal(t, status, r.ProcessState.ExitCode(), "%s%s", &r.out, &r.stderr)
	return r
}

// words is the output without its layout.
func (r *doctorRun) words() string { return strings.Join(strings.Fields(r.out.String()), " ") }
