// Package netns gives tests hosts of their own: network namespaces with a host
// name, which end with the test. Ordinary users get them inside a user namespace.
package netns

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Host is a namespace whose only interface at first is a running lo.
type Host struct {
	Name   string
	t      testing.TB
	holder string // the id of the process that keeps the namespace alive
}

// New makes a host.
func New(t testing.TB, name string) *Host {
	t.Helper()
	if os.Geteuid() == 0 {
		return start(t, name, "unshare")
	}
	return start(t, name, "unshare", "--user", "--map-root-user")
}

// Neighbour makes a host that can be joined to this one.
func (h *Host) Neighbour(name string) *Host {
	h.t.Helper()
	return start(h.t, name, h.enter("unshare")...)
}

func start(t testing.TB, name string, unshare ...string) *Host {
	t.Helper()
	holder := tool(slices.Concat(unshare, []string{"--net", "--uts", "sh", "-c", "echo ready; exec cat"}))
	var complaint bytes.Buffer
	holder.Stderr = &complaint
	lifeline, err := holder.StdinPipe() // closes even if the test crashes
	require.NoError(t, err)
	output, err := holder.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, holder.Start())
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		status := holder.Wait()
		t.Fatalf("make a network namespace: %v: %s\nThis takes root with CAP_SYS_ADMIN, or unprivileged user namespaces "+
			"(on Ubuntu: sysctl kernel.apparmor_restrict_unprivileged_userns=0)", status, &complaint)
	}
	t.Cleanup(func() {
		require.NoError(t, lifeline.Close())
		require.NoError(t, holder.Wait())
	})
	h := &Host{Name: name, t: t, holder: strconv.Itoa(holder.Process.Pid)}
	h.Run("hostname", name)
	h.Run("ip", "link", "set", "lo", "up")
	return h
}

func (h *Host) enter(command ...string) []string {
	nsenter := []string{"nsenter", "--target", h.holder, "--net", "--uts"}
	if os.Geteuid() != 0 {
		nsenter = append(nsenter, "--user", "--preserve-credentials")
	}
	return slices.Concat(nsenter, []string{"--"}, command)
}

// tool prepares a system program, which must not pick up the libraries under test.
func tool(command []string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH") + ":/usr/sbin:/sbin"}
	return cmd
}

// Command prepares a program to run on the host. Its process id is the program's own.
func (h *Host) Command(command ...string) *exec.Cmd {
	entered := h.enter(command...)
	return exec.Command(entered[0], entered[1:]...)
}

// Run runs a system program such as ip or nft on the host, and returns its output.
func (h *Host) Run(command ...string) string {
	h.t.Helper()
	output, err := tool(h.enter(command...)).CombinedOutput()
	require.NoError(h.t, err, "%s: %s", strings.Join(command, " "), output)
	return string(output)
}
