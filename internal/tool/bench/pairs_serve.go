package bench

import (
	"context"
	"fmt"
	"net"

	"weft/internal/tool/child"
)

// Serve waits for one machine to call Connect, runs the far end of every pair for it, and returns. It closes the listener.
func (t Trial) Serve(ctx context.Context, listener *net.TCPListener) error {
	l, hello, err := awaitLeader(ctx, listener, t.Options)
	if err != nil {
		return err
	}
	defer l.Close()
	if err := child.Send(l, t.greeting()); err != nil {
		return fmt.Errorf("%v %w", l.RemoteAddr(), err)
	}
	theirs, err := t.swapInventories(ctx, l, hello)
	if err != nil {
		return err
	}
	fmt.Fprintf(t.Log, "running with %s, which prints the results\n", theirs.Host)
	if err := t.handle(ctx, l); err != nil {
		return fmt.Errorf("the trial did not finish: %v %w", l.RemoteAddr(), err)
	}
	return nil
}

// handle goes on after a rank's failure, which is a result like any other.
func (t Trial) handle(ctx context.Context, l child.Link) error {
	here := t.machine(1, 0, l)
	defer func() { here.stop() }()
	for {
		req, err := child.Receive[request](ctx, l, t.StepLimit+2*hangTimeout)
		switch {
		case err != nil:
			return err
		case req.Step == stepLeave:
			return nil
		case req.Rail < 0 || req.Rail >= len(t.Rails), req.Step == stepStart && req.Contender == baseline:
			return child.ErrGarbled
		case req.Step == stepStart:
			here.stop()
			here = t.machine(1, req.Rail, l)
		}
		outcome, failure := here.ask(ctx, req)
		if err := answer(l, outcome, failure); err != nil {
			return err
		}
	}
}
