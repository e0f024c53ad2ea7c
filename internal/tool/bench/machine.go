package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"weft/internal/config"
	"weft/internal/tool/child"

	"golang.org/x/sys/unix"
)

// machine is the side whose rank is a child of this process.
type machine struct {
	options Options
	rank    int
	route   route

	lastStep step
	process  *child.Process // nil between turns
}

func newMachine(options Options, rank int, between route) *machine {
	return &machine{options: options, rank: rank, route: between, lastStep: stepFinish}
}

func (m *machine) ask(ctx context.Context, req request) (reply, error) {
	contenders := m.options.contenders()
	if err := req.validate(len(contenders)); err != nil {
		return reply{}, err
	}
	if !req.Step.mayFollow(m.lastStep) {
		return reply{}, fmt.Errorf("refused a %q request out of turn", req.Step)
	}
	m.lastStep = req.Step

	var outcome reply
	var err error
	if req.Step == stepStart {
		c := contenders[req.Contender]
		spec := child.Spec{Role: RankRole, Env: m.environment(), Output: m.options.Log}
		if c.backend != "" {
			spec.Env = append(spec.Env, config.EnvBackend+"="+c.backend)
		}
		// The rank outlives this request.
		if m.process, err = child.Start(context.WithoutCancel(ctx), spec); err != nil {
			return reply{}, fmt.Errorf("start the process: %w", err)
		}
		outcome, err = exchange(ctx, m.process.Link, setup{m.rank, c.library, m.options.Device, m.route, m.options.Pause}, req.timeLimit())
	} else {
		outcome, err = exchange(ctx, m.process.Link, req, req.timeLimit())
	}

	switch {
	case errors.Is(err, child.ErrClosed):
		return reply{}, errors.Join(errors.New("the process ended early"), m.wait())
	case err == nil && req.Step == stepFinish:
		return outcome, m.wait()
	}
	return outcome, err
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
	return append(defaults, os.Environ()...)
}

// wait reaps a rank that is on its way out, and reports anything but a clean exit.
func (m *machine) wait() error {
	process := m.process
	m.process = nil
	defer process.Close()
	overdue := time.AfterFunc(hangTimeout, func() { process.Signal(unix.SIGKILL) })
	err := process.Wait()
	if !overdue.Stop() {
		return fmt.Errorf("the process did not exit within %v", hangTimeout)
	}
	return err
}

// stop ends the rank, if there is one.
func (m *machine) stop() {
	if m.process != nil {
		m.process.Signal(unix.SIGKILL)
		_ = m.wait()
	}
}
