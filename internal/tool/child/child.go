// Package child starts this executable again in a role, and exchanges messages with it.
//
// Plugins and transport libraries are loaded in such children. Each reads its settings only once, and one that
// crashes or hangs must not take the command or the test with it.
package child

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// marker is a child's first argument, and the name of its role is the second.
	marker = "--as-child"
	// linkDescriptor is where a child finds its parent. Standard output would not do: libraries print there.
	linkDescriptor = 3
	maxMessage     = 4 << 20
)

// Role is a program that a child can run.
type Role struct {
	Name string
	Run  func(parent Link) error
}

// Main runs one of the roles and exits, if Start started this process. Otherwise it returns.
// Call it first in main or TestMain. The role finds Spec.Args in os.Args.
func Main(roles ...Role) {
	if len(os.Args) < 3 || os.Args[1] != marker {
		return
	}
	name := os.Args[2]
	os.Args = slices.Delete(os.Args, 1, 3)
	if err := run(name, roles); err != nil {
		fmt.Fprintf(os.Stderr, "weft: child process %q: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func run(name string, roles []Role) error {
	index := slices.IndexFunc(roles, func(role Role) bool { return role.Name == name })
	if index < 0 {
		return fmt.Errorf("%s has no such role", os.Args[0])
	}
	parent, err := adopt(linkDescriptor)
	if err != nil {
		return fmt.Errorf("it has no link to a parent: %w", err)
	}
	return roles[index].Run(parent)
}

// ExtraFile returns Spec.ExtraFile in the child.
func ExtraFile() *os.File { return os.NewFile(linkDescriptor+1, "extra file") }

// Spec describes a child. Only Role is required.
type Spec struct {
	Role Role
	Args []string
	// Wrapper is a command that replaces itself with its further arguments, such as nsenter.
	Wrapper []string
	// Env is the whole environment; nil is that of this process.
	Env       []string
	Output    io.Writer // for standard output and error; nil discards them
	ExtraFile *os.File
}

// Process is a child as its parent sees it. The parent must Wait for it, and Close its link.
type Process struct {
	Link
	command *exec.Cmd
}

// Start starts a child, which is killed when ctx or this process ends.
func Start(ctx context.Context, spec Spec) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this executable: %w", err)
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(ends[1]), "link")
	defer theirs.Close()
	link, err := adopt(ends[0])
	if err != nil {
		return nil, err
	}

	arguments := slices.Concat(spec.Wrapper, []string{self, marker, spec.Role.Name}, spec.Args)
	command := exec.CommandContext(ctx, arguments[0], arguments[1:]...)
	command.Env, command.Stdout, command.Stderr = spec.Env, spec.Output, spec.Output
	command.ExtraFiles = []*os.File{theirs, spec.ExtraFile}
	// A child that spins on a peer reads no link, and would outlive a killed parent.
	command.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	command.WaitDelay = time.Second // a process that the plugin forked may hold the output open
	if err := command.Start(); err != nil {
		_ = link.Close()
		return nil, err
	}
	return &Process{link, command}, nil
}

// adopt takes over a socket's descriptor.
func adopt(descriptor int) (Link, error) {
	file := os.NewFile(uintptr(descriptor), "link")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return Link{}, err
	}
	return NewLink(conn, maxMessage), nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.command.Process.Pid }

// Signal sends a signal, unless the child has ended.
func (p *Process) Signal(signal unix.Signal) { _ = p.command.Process.Signal(signal) }

// Wait reaps the child, and reports anything but a clean exit. Messages that it sent can still be received.
func (p *Process) Wait() error { return p.command.Wait() }

// State says how the child ended. It is nil until Wait has returned.
func (p *Process) State() *os.ProcessState { return p.command.ProcessState }
