package site

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

func TestMain(m *testing.M) {
	harness.RunChild(m)
	m.Run()
}

// patience is how long a server may take to start or to act, on a busy machine.
const patience = 30 * time.Second

// Where a sandbox has the installed weft, and the servers that Debian's packages hold.
const (
	prefix   = "/usr/local"
	library  = prefix + "/lib/libnccl-net-weft.so"
	deployed = prefix + "/share/weft/"
)

// sandboxed runs the body in a process with its own network, mounts and process ids, and weft installed.
// The servers that it starts can reach nothing else, and end with it.
func sandboxed(t *testing.T, body func()) {
	t.Helper()
	require.Zero(t, os.Geteuid(), "these tests start systemd and Slurm in namespaces of their own, and so need root")
	// The shell stays as process 1, to reap orphans.
	isolated := harness.Isolated{Wrapper: []string{"unshare", "--net", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc", "sh", "-c", `"$@"; exit`, "sh"}}
	if !harness.IsIsolated() {
		isolated.Env = []string{"STAGED=" + stage(t), "PATH=" + prefix + "/bin:/usr/bin:/usr/sbin:" + os.Getenv("PATH")}
	}
	isolated.Run(t, func() {
		run(t, "ip", "link", "set", "lo", "up")
		run(t, "mount", "-t", "tmpfs", "run", "/run")
		addFiles(t, prefix, os.Getenv("STAGED"))
		body()
	})
}

var staging sync.Once

// stage lays out what the packages hold, once for all tests.
func stage(t *testing.T) string {
	t.Helper()
	tree := harness.Path(t, "build/test/site")
	staging.Do(func() {
		binaries := t.TempDir()
		require.NoError(t, os.RemoveAll(tree))
		run(t, "ln", "-s", harness.Command(t), harness.PlainLibrary(t), binaries)
		write(t, binaries+"/NOTICES", "")
		run(t, harness.Path(t, "packaging/stage"), binaries, binaries+"/weft", tree)
	})
	return tree
}

// addFiles makes the files of a tree appear in a folder of the sandbox, which becomes read-only.
func addFiles(t *testing.T, folder, tree string) {
	t.Helper()
	run(t, "mount", "-t", "overlay", "-o", "lowerdir="+tree+":"+folder, "added", folder)
}

// debianServers is the folder that holds Prometheus and Slurm. Call it first outside the sandbox, which has no network.
func debianServers(t *testing.T) string {
	t.Helper()
	lines := strings.Fields(run(t, harness.Path(t, "scripts/unpack-packages"), "prometheus", "slurmctld", "slurmd", "slurm-client"))
	return lines[len(lines)-1]
}

func run(t *testing.T, command ...string) string {
	t.Helper()
	output, err := exec.Command(command[0], command[1:]...).CombinedOutput()
	require.NoError(t, err, "%s: %s", strings.Join(command, " "), output)
	return string(output)
}

// serve starts a server, which is killed when the test ends. Its output is shown if the test fails.
func serve(t *testing.T, server *exec.Cmd) {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	server.Stdout, server.Stderr = log, log
	require.NoError(t, server.Start())
	t.Cleanup(func() {
		_ = server.Process.Kill() // it may have ended
		_ = server.Wait()
		if t.Failed() {
			t.Logf("%s:\n%s", server, run(t, "tail", "-n", "40", log.Name()))
		}
		require.NoError(t, log.Close())
	})
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// get waits for a server to answer, and returns the page.
func get(t *testing.T, url string) string {
	t.Helper()
	var page []byte
	harness.Await(t, patience, "an answer from "+url, func() bool {
		response, err := http.Get(url)
		if err != nil {
			return false
		}
		defer response.Body.Close()
		page, err = io.ReadAll(response.Body)
		require.NoError(t, err)
		require.True(t, response.StatusCode == http.StatusOK || response.StatusCode == http.StatusServiceUnavailable, "%s: %s", url, page)
		return response.StatusCode == http.StatusOK
	})
	return string(page)
}

// awaitPage waits for a page to match a pattern.
func awaitPage(t *testing.T, url, pattern string) {
	t.Helper()
	harness.Await(t, patience, url+" to match "+pattern, func() bool { return regexp.MustCompile(pattern).MatchString(get(t, url)) })
}
