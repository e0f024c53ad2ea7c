package site

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/test/internal/harness"
)

// bootSystemd makes a container in which nothing of the machine can be written, and whose /proc hides other users' processes.
// $0 becomes its /etc/default.
const bootSystemd = `
mount -t proc -o hidepid=invisible,gid=4242 proc /proc
mount --bind -o ro /proc/sys /proc/sys
mount -t sysfs -o ro sysfs /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
mount --bind "$0" /etc/default
mount -t tmpfs -o mode=755,X-mount.mkdir dev /run/dev
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty /dev/ptmx /run/dev
mount --move /run/dev /dev
touch /dev/kmsg
mount --bind "$(readlink /proc/1/fd/2)" /dev/kmsg
mount -t tmpfs tmp /tmp
mount -t tmpfs tmp /var/tmp
mount -o remount,bind,ro /
exec setpriv --bounding-set -sys_module,-sys_time,-sys_boot,-sys_rawio,-audit_control \
	/lib/systemd/systemd --unit weft-metrics.service --log-target kmsg`

// startSystemd starts a real systemd with no unit but weft's, and returns its process id.
func startSystemd(t *testing.T, settings string) (pid int) {
	t.Helper()
	const defaults, units = "/run/default", "/run/units"
	write(t, defaults+"/weft-metrics", settings)
	write(t, units+"/sysinit.target", "[Unit]\n")

	container := exec.Command("unshare", "--cgroup", "--pid", "--mount", "--kill-child", "sh", "-ec", bootSystemd, defaults)
	container.Env = []string{
		"PATH=" + os.Getenv("PATH"), "container=test", "SYSTEMD_UNIT_PATH=" + prefix + "/lib/systemd/system:" + units,
		"SYSTEMD_GENERATOR_PATH=/nonexistent", "SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nonexistent",
	}
	container.SysProcAttr = &unix.SysProcAttr{UseCgroupFD: true, CgroupFD: newCgroup(t)}
	serve(t, container)
	return childOf(t, container.Process.Pid)
}

// newCgroup returns a descriptor of an empty cgroup beneath the test's own.
func newCgroup(t *testing.T) int {
	t.Helper()
	run(t, "mount", "-t", "cgroup2", "-o", "X-mount.mkdir", "cgroup", "/run/cgroup")
	_, own, _ := strings.Cut(read(t, "/proc/self/cgroup"), "0::")
	folder, err := os.MkdirTemp(filepath.Join("/run/cgroup", strings.TrimSpace(own)), "weft-test-") //nolint:usetesting // a cgroup, not a folder for files
	require.NoError(t, err)
	cgroup, err := os.Open(folder)
	require.NoError(t, err)
	t.Cleanup(func() {
		harness.Await(t, patience, "the container to end", func() bool { return strings.Contains(read(t, folder+"/cgroup.events"), "populated 0") })
		run(t, "find", folder, "-type", "d", "-delete")
		require.NoError(t, cgroup.Close())
	})
	return int(cgroup.Fd())
}

// childOf waits for a process to have a child.
func childOf(t *testing.T, pid int) (child int) {
	t.Helper()
	harness.Await(t, patience, "a child process", func() bool {
		_, err := fmt.Sscan(read(t, fmt.Sprintf("/proc/%d/task/%[1]d/children", pid)), &child)
		return err == nil
	})
	return child
}

// asUser runs a command as a user who can still read the test's files.
func asUser(uid int) []string {
	return []string{
		"setpriv", fmt.Sprint("--reuid=", uid), fmt.Sprint("--regid=", uid), "--clear-groups",
		"--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search",
	}
}

func TestTheUnitSeesEveryUsersRanksWithNoCapability(t *testing.T) {
	t.Parallel()
	sandboxed(t, func() {
		const url = "http://127.0.0.1:9500/metrics"
		systemd := startSystemd(t, "LISTEN=\"0.0.0.0:9500\"\r\n")
		get(t, url)

		var ranks []*harness.Rank
		for i := range 2 {
			rank := harness.RankSpec{Wrapper: append([]string{"nsenter", "--target", strconv.Itoa(systemd), "--pid"}, asUser(1000+i)...), Env: []string{fmt.Sprint("RANK=", i)}, Library: library}.Start(t)
			t.Cleanup(rank.Kill)
			ranks = append(ranks, rank)
		}
		require.NoError(t, unix.Kill(childOf(t, ranks[1].PID()), unix.SIGSTOP))
		awaitPage(t, url, `(?s)weft_stopped\{[^}]*rank="1"\} 1\n.*weft_up\{[^}]*rank="0"\} 1\n`)

		service := fmt.Sprint("/proc/", childOf(t, systemd))
		assert.Regexp(t, `(?s)^Name:\tweft\n.*CapBnd:\t0+\n.*NoNewPrivs:\t1\nSeccomp:\t2\n`, read(t, service+"/status"))
		assert.NoFileExists(t, service+"/root/run/systemd/private")
	})
}
