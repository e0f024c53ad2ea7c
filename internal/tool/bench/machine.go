package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"time"

	"golang.org/x/sys/unix"
)

// rankDescriptor is where a rank finds its link. Standard output would not do: plugins print there.
const rankDescriptor = 3

// machine is the side whose rank is a child of this process.
type machine struct {
	options Options
	rank    int
	route   route
	// trialLimit, if set, is for a path that may well be dead: it shortens the wait, and failures bring their cause.
	trialLimit time.Duration

	lastStep step
	process  *exec.Cmd // nil between turns
	link     link
}

func newMachine(options Options, rank int, between route) *machine {
	return &machine{options: options, rank: rank, route: between, lastStep: stepFinish}
}

func (m *machine) ask(ctx context.Context, o order) (reply, error) {
	libraries := m.options.contenders()
	if err := o.validate(len(libraries)); err != nil {
		return reply{}, err
	}
	if !o.Step.mayFollow(m.lastStep) {
		return reply{}, fmt.Errorf("refused a %q order out of turn", o.Step)
	}
	m.lastStep = o.Step

	var outcome reply
	var err error
	if o.Step == stepStart {
		if err := m.start(); err != nil {
			return reply{}, fmt.Errorf("start the process: %w", err)
		}
		outcome, err = exchange(ctx, m.link, setup{m.rank, libraries[o.Contender], m.options.Device, m.route, m.options.Pause, m.trialLimit > 0}, o.timeLimit())
	} else {
		outcome, err = exchange(ctx, m.link, o, cmp.Or(m.trialLimit, o.timeLimit()))
	}

	switch {
	case errors.Is(err, errClosed):
		return reply{}, errors.Join(errors.New("the process ended early"), m.wait())
	case err == nil && o.Step == stepFinish:
		return outcome, m.wait()
	}
	return outcome, err
}

func (m *machine) start() error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	theirs := os.NewFile(uintptr(ends[1]), "rank link")
	defer theirs.Close()
	if m.link, err = adoptLink(ends[0]); err != nil {
		return err
	}

	process := exec.Command(m.options.RankCommand[0], m.options.RankCommand[1:]...)
	process.Env = m.environment()
	process.Stdout, process.Stderr = m.options.Log, m.options.Log
	process.ExtraFiles = []*os.File{theirs}
	// A rank that spins on its peer reads no link, and would outlive a killed parent.
	process.SysProcAttr = &unix.SysProcAttr{Pdeathsig: unix.SIGKILL}
	process.WaitDelay = time.Second
	if err := process.Start(); err != nil {
		_ = m.link.Close()
		return err
	}
	m.process = process
	return nil
}

// adoptLink takes over a socket's descriptor.
func adoptLink(descriptor int) (link, error) {
	file := os.NewFile(uintptr(descriptor), "rank link")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return link{}, err
	}
	return newLink(conn), nil
}

// environment puts defaults first, so that the user's own values win.
func (m *machine) environment() []string {
	defaults := []string{"NCCL_WEFT_STDERR=0"} // the rank shows the warnings itself
	if m.route.Peer.IsLoopback() {
		defaults = append(defaults, "NCCL_SOCKET_IFNAME=lo")
	}
	if m.route.oneMachine() {
		defaults = append(defaults, "LOCAL_WORLD_SIZE=2")
	}
	if m.options.Environ != nil {
		return append(defaults, m.options.Environ...)
	}
	return append(defaults, os.Environ()...)
}

// wait reaps a rank that is on its way out, and reports anything but a clean exit.
func (m *machine) wait() error {
	process := m.process
	m.process = nil
	defer m.link.Close()
	overdue := time.AfterFunc(patience, func() { _ = process.Process.Kill() })
	err := process.Wait()
	if !overdue.Stop() {
		return fmt.Errorf("the process did not exit within %v", patience)
	}
	return err
}

// stop ends the rank, if there is one.
func (m *machine) stop() {
	if m.process != nil {
		_ = m.process.Process.Kill()
		_ = m.wait()
	}
}
