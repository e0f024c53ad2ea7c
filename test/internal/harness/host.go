package harness

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Host is a network namespace with a host name, which ends with the test. Its only interface at
// first is a running lo. Ordinary users get it inside a user namespace.
type Host struct {
	Name string
	// Interfaces are in the order in which they were joined. A Job takes them for its rails.
	Interfaces []string

	t      testing.TB
	holder string // the id of the process that keeps the namespace alive; empty for ThisHost
}

// ThisHost is the test's own namespace.
func ThisHost(t testing.TB, interfaces ...string) *Host { return &Host{Interfaces: interfaces, t: t} }

// TwoHosts makes alpha and beta, joined by a network for each rail. On ethN they have 10.0.N.1 and 10.0.N.2.
func TwoHosts(t testing.TB, rails int) (alpha, beta *Host) {
	t.Helper()
	alpha = NewHost(t, "alpha")
	beta = alpha.Neighbour("beta")
	for rail := range rails {
		alpha.Join(beta, fmt.Sprint("eth", rail), fmt.Sprintf("10.0.%d.1/24", rail), fmt.Sprintf("10.0.%d.2/24", rail))
	}
	return alpha, beta
}

// NewHost makes a host.
func NewHost(t testing.TB, name string) *Host {
	t.Helper()
	if os.Geteuid() == 0 {
		return startHost(t, name, "unshare")
	}
	return startHost(t, name, "unshare", "--user", "--map-root-user")
}

// Neighbour makes a host that can be joined to this one.
func (h *Host) Neighbour(name string) *Host {
	h.t.Helper()
	return startHost(h.t, name, h.Enter("unshare")...)
}

func startHost(t testing.TB, name string, unshare ...string) *Host {
	t.Helper()
	holder := systemCommand(slices.Concat(unshare, []string{"--net", "--uts", "sh", "-c", "echo ready; exec cat"}))
	var stderr bytes.Buffer
	holder.Stderr = &stderr
	input, err := holder.StdinPipe() // closes even if the test crashes
	require.NoError(t, err)
	output, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		status := holder.Wait()
		t.Fatalf("make a network namespace: %v: %s\nThis takes root with CAP_SYS_ADMIN, or unprivileged user namespaces "+
			"(on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)", status, &stderr)
	}
	t.Cleanup(func() {
		require.NoError(t, input.Close())
		require.NoError(t, holder.Wait())
	})
	h := &Host{Name: name, t: t, holder: strconv.Itoa(holder.Process.Pid)}
	h.Run("hostname", name)
	h.Run("ip", "link", "set", "lo", "up")
	return h
}

// Enter returns the command line that runs a command on the host, with no process in between.
func (h *Host) Enter(command ...string) []string {
	if h.holder == "" {
		return command
	}
	nsenter := []string{"nsenter", "--target", h.holder, "--net", "--uts"}
	if os.Geteuid() != 0 {
		nsenter = append(nsenter, "--user", "--preserve-credentials")
	}
	return slices.Concat(nsenter, []string{"--"}, command)
}

// systemCommand prepares a system program, which must not pick up the libraries under test.
func systemCommand(command []string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}
	return cmd
}

// Command prepares a program to run on the host. Its process id is the program's own.
func (h *Host) Command(command ...string) *exec.Cmd {
	entered := h.Enter(command...)
	return exec.Command(entered[0], entered[1:]...)
}

// Run runs a system program such as ip or nft on the host, and returns its output.
func (h *Host) Run(command ...string) string {
	h.t.Helper()
	output, err := systemCommand(h.Enter(command...)).CombinedOutput()
	require.NoError(h.t, err, "%s: %s", strings.Join(command, " "), output)
	return string(output)
}
