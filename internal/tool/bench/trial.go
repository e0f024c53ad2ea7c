package bench

// A trial is one short test of a link, in both directions. Its two ends are processes that somebody else brings together.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
)

// TrialSetup says which NIC an end tries.
type TrialSetup struct {
	Library, Device string
	// Sockets says that the device is an interface of that name.
	Sockets bool
	// Timeout is how long the link may carry nothing.
	Timeout time.Duration
	Environ []string `json:"-"`
}

// patience lets the plugin give up first, as it can say why.
func (s TrialSetup) patience() time.Duration { return s.Timeout + time.Second }

// TrialResult is one end's view of a trial.
type TrialResult struct {
	Error string `json:"error,omitzero"`
	// Stalled and WrongData are kinds of Error. Any other is the plugin's.
	Stalled   bool `json:"stalled,omitzero"`
	WrongData bool `json:"wrong_data,omitzero"`
	// Latency is one way, and zero if small messages did not pass.
	Latency time.Duration `json:"latency,omitzero"`
	Out     Half          `json:"out"`
	In      Half          `json:"in"`
	// Errors has what the NIC's error counters gained.
	Errors map[string]uint64 `json:"errors,omitzero"`
}

// Half is one end's view of one direction.
type Half struct {
	// Began says that large messages were due, and Moved that one of them has arrived here.
	Began bool `json:"began,omitzero"`
	Moved bool `json:"moved,omitzero"`
	// Carrier is the interface that carried the bytes, if that is not the device.
	Carrier string `json:"carrier,omitzero"`
	// Busy says that this end did not spend its time waiting.
	Busy bool `json:"busy,omitzero"`

	// Only the sender knows the rest. Backlogged says that the kernel had data for the link throughout.
	Gbps       float64 `json:"gbps,omitzero"`
	Backlogged bool    `json:"backlogged,omitzero"`
	Packets    uint64  `json:"packets,omitzero"`
	Resent     uint64  `json:"resent,omitzero"`
}

// trialOrder starts an end's traffic.
type trialOrder struct {
	Rank   int
	Handle []byte
}

// Trial is one end, as the process that started it sees it.
type Trial struct {
	// Handle is for the other end's Run.
	Handle  []byte
	setup   TrialSetup
	process *child.Process
}

// OpenTrial starts an end, in which no other NIC can stand in for the device.
func OpenTrial(ctx context.Context, setup TrialSetup) (*Trial, error) {
	environ := append(slices.Clip(setup.Environ),
		config.EnvFailover+"=0", config.EnvRails+"=none", config.EnvStderr+"=0", config.EnvEventDir+"=",
		config.EnvConnectTimeout+"="+setup.Timeout.String(), config.EnvOutageTimeout+"="+setup.Timeout.String())
	process, err := child.Start(context.WithoutCancel(ctx), child.Spec{Role: TrialRole, Env: environ})
	if err != nil {
		return nil, fmt.Errorf("start the process: %w", err)
	}
	t := &Trial{setup: setup, process: process}
	opened, err := exchange(ctx, process.Link, setup, hangTimeout)
	if errors.Is(err, child.ErrClosed) {
		err = errors.New("the process ended early")
	}
	if err != nil {
		return nil, errors.Join(err, t.Close())
	}
	t.Handle = opened.Handle
	return t, nil
}

// TrialLimit bounds OpenTrial and Run.
func TrialLimit(timeout time.Duration) time.Duration {
	return hangTimeout + trialPhases*phaseLimit(TrialSetup{Timeout: timeout})
}

// Run tries the link. One end is rank 0, which sends first, and the other rank 1. An error is no fault of the link.
func (t *Trial) Run(ctx context.Context, rank int, peerHandle []byte) (result TrialResult, err error) {
	if len(peerHandle) != nccl.HandleSize || rank != 0 && rank != 1 {
		return result, errors.New("refused a malformed request")
	}
	if err = child.Send(t.process.Link, trialOrder{rank, peerHandle}); err == nil {
		result, err = child.Receive[TrialResult](ctx, t.process.Link, TrialLimit(t.setup.Timeout))
	}
	if err != nil {
		return result, fmt.Errorf("the process %w", err)
	}
	return result, nil
}

// Close ends the process, and says if it had crashed. It does not wait for one that hangs in a driver.
func (t *Trial) Close() error {
	_ = t.process.Close()
	ended := make(chan error, 1)
	go func() { ended <- t.process.Wait() }()
	select {
	case err := <-ended:
		return err
	case <-time.After(t.setup.patience()):
		t.process.Signal(unix.SIGKILL)
		return nil
	}
}
