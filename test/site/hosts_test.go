package site

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

// cluster is hosts node1, node2 and so on, with the rails eth0 and eth1. Their names are those on a management network,
// where the sandbox itself is the login host.
type cluster []*harness.Host

func newCluster(t *testing.T, size int) (c cluster) {
	t.Helper()
	login := harness.ThisHost(t)
	login.Name = "login"
	login.Run("hostname", login.Name)
	management, rails := login.NewSwitch(), []harness.Switch{login.NewSwitch(), login.NewSwitch()}
	management.Plug(login, "mgmt", "10.9.0.100/24")
	names := "127.0.0.1 localhost\n10.9.0.100 login\n"
	for n := 1; n <= size; n++ {
		host := login.Neighbour(fmt.Sprint("node", n))
		for i, rail := range rails {
			rail.Plug(host, fmt.Sprint("eth", i), fmt.Sprintf("10.0.%d.%d/24", i, n))
			host.Shape(fmt.Sprint("eth", i), "100mbit", "4m")
		}
		management.Plug(host, "mgmt", fmt.Sprintf("10.9.0.%d/24", n))
		c, names = append(c, host), names+fmt.Sprintf("10.9.0.%d %s\n", n, host.Name)
	}
	run(t, "mount", "--bind", write(t, "/run/hosts", names), "/etc/hosts")
	run(t, "mount", "--bind", write(t, "/run/resolv.conf", ""), "/etc/resolv.conf")
	return c
}

// ownSys runs a command with a /sys that shows the NICs of its host.
var ownSys = []string{"unshare", "--mount", "sh", "-c", `mount -t sysfs -o ro sysfs /sys && exec "$@"`, "sh"}

// on returns the command line that runs a command on a host.
func on(host *harness.Host, command ...string) []string {
	return host.Enter(slices.Concat(ownSys, command)...)
}

// startRank starts one that has loaded the installed plugin, and uses the NICs but not the management network.
func startRank(t *testing.T, host *harness.Host, env ...string) *harness.Rank {
	t.Helper()
	rank := harness.RankSpec{Host: host, Wrapper: ownSys, Env: append(env, "NCCL_SOCKET_IFNAME=eth"), Library: library, MayWarn: true}.Start(t)
	t.Cleanup(rank.Kill)
	return rank
}

// fresh prepares a command with the environment of a new login, and these settings.
func fresh(command []string, settings ...string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=/run", "NCCL_NET_PLUGIN=" + library, "NCCL_NET=weft", "NCCL_SOCKET_IFNAME=eth"}, settings...)
	cmd.Dir = "/run"
	return cmd
}

// outcome is how a command ended.
type outcome struct {
	status         int
	stdout, stderr string
}

func (o outcome) String() string { return fmt.Sprintf("status %d\n%s%s", o.status, o.stderr, o.stdout) }

// together runs commands side by side, and waits for them all.
func together(t *testing.T, commands ...*exec.Cmd) (outcomes []outcome) {
	t.Helper()
	stdout, stderr := make([]strings.Builder, len(commands)), make([]strings.Builder, len(commands))
	for i, cmd := range commands {
		cmd.Stdout, cmd.Stderr = &stdout[i], &stderr[i]
		require.NoError(t, cmd.Start())
	}
	for i, cmd := range commands {
		_ = cmd.Wait() // the status says how it went
		outcomes = append(outcomes, outcome{cmd.ProcessState.ExitCode(), stdout[i].String(), stderr[i].String()})
	}
	return outcomes
}

// shell runs a script on the login host.
func shell(t *testing.T, script string, settings ...string) outcome {
	t.Helper()
	return together(t, fresh([]string{"bash", "-c", script}, settings...))[0]
}

// unplug is a fault that the check finds at once, however busy the machine is.
func unplug(host *harness.Host) { host.Run("ip", "link", "set", "eth1", "down") }

// unplugged is what the check says of it.
func unplugged(host *harness.Host) string { return "Bad hosts: " + host.Name + "\n" }

func assertPassed(t *testing.T, check outcome, hosts int) {
	t.Helper()
	assert.Zero(t, check.status, check)
	assert.Regexp(t, fmt.Sprintf(`(?s)weft doctor on %d hosts: [1-9].*\n0 problems`, hosts), check.stdout)
}
