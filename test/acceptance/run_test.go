package acceptance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/cluster"
	"weft/test/internal/harness"
)

// linkMbps is low enough that two busy cores keep up with 32 pairs.
const linkMbps = 20

// output can be read while a process writes it.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(text []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(text)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

// task is one process of the command.
type task struct {
	*exec.Cmd
	out, stderr output
}

func start(t *testing.T, host *harness.Host, environ []string, arguments ...string) *task {
	t.Helper()
	return startWeft(t, host, environ, append([]string{"doctor"}, arguments...)...)
}

// startWeft gives the command an environment in which NCCL would find weft.
func startWeft(t *testing.T, host *harness.Host, environ []string, arguments ...string) *task {
	t.Helper()
	r := &task{Cmd: host.Command(append([]string{harness.Command(t)}, arguments...)...)}
	r.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "LD_LIBRARY_PATH=" + filepath.Dir(harness.PlainLibrary(t)),
		"NCCL_NET_PLUGIN=weft", "NCCL_NET=weft", "NCCL_IB_DISABLE=1",
	}, environ...)
	r.Stdout, r.Stderr = &r.out, &r.stderr
	require.NoError(t, r.Start())
	t.Cleanup(func() { _ = r.Process.Kill() })
	return r
}

func (r *task) wait(t *testing.T, status int) *task {
	t.Helper()
	_ = r.Wait() // the status says it all
	assert.Equal(t, status, r.ProcessState.ExitCode(), "%s%s", &r.out, &r.stderr)
	return r
}

func (r *task) awaitProgress(t *testing.T, words string) {
	t.Helper()
	harness.Await(t, 4*harness.Timeout, "the words "+words, func() bool { return strings.Contains(r.stderr.String(), words) })
}

// isAtWork is false once the process has ended, and leaves it to be waited for.
func (r *task) isAtWork() bool {
	var info unix.Siginfo
	return unix.Waitid(unix.P_PID, r.Process.Pid, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && info.Signo == 0
}

// report waits for the leader.
func (r *task) report(t *testing.T, status int) (report cluster.Report) {
	t.Helper()
	_ = r.Wait()
	require.NoError(t, json.Unmarshal([]byte(r.out.String()), &report), "%s", &r.stderr)
	t.Log(report.Text(false))
	assert.Equal(t, status, r.ProcessState.ExitCode(), "%s", &r.stderr)
	return report
}

// ranked is what torchrun gives a task. Its leader is the first host of a rack.
func ranked(rank, size int) []string {
	return []string{fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", size), "MASTER_ADDR=10.0.0.1", "MASTER_PORT=29500"}
}

func startAll(t *testing.T, hosts []*harness.Host, arguments ...string) (tasks []*task) {
	t.Helper()
	for rank, host := range hosts {
		tasks = append(tasks, start(t, host, ranked(rank, len(hosts)), append([]string{"--cluster", "--json"}, arguments...)...))
	}
	return tasks
}

// check runs a whole check, in which every task must end with the same status.
func check(t *testing.T, hosts []*harness.Host, status int, arguments ...string) cluster.Report {
	t.Helper()
	tasks := startAll(t, hosts, arguments...)
	report := tasks[0].report(t, status)
	for _, member := range tasks[1:] {
		assert.Empty(t, member.wait(t, status).out.String())
	}
	return report
}

func titles(report cluster.Report) (all []string) {
	for _, f := range report.Findings {
		all = append(all, f.Title)
	}
	return all
}
