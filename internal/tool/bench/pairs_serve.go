package bench

import (
	"context"
	"fmt"
	"net"
)

// Serve waits for one machine to call Connect, runs the far end of every pair for it, and returns. It closes the listener.
func (t Trial) Serve(ctx context.Context, listener *net.TCPListener) error {
	l, hello, err := awaitLeader(ctx, listener, t.Options)
	if err != nil {
		return err
	}
	defer l.Close()
	if err := send(l, t.greeting()); err != nil {
		return fmt.Errorf("%v %w", l.RemoteAddr(), err)
	}
	theirs, err := t.swapInventories(ctx, l, hello)
	if err != nil {
		return err
	}
	fmt.Fprintf(t.Log, "running with %s, which prints the results\n", theirs.Host)
	if err := t.obey(ctx, l); err != nil {
		return fmt.Errorf("the trial did not finish: %v %w", l.RemoteAddr(), err)
	}
	return nil
}

// obey goes on after a rank's failure, which is a result like any other.
func (t Trial) obey(ctx context.Context, l link) error {
	here := t.machine(1, 0, l)
	defer func() { here.stop() }()
	for {
		o, err := receive[order](ctx, l, t.StepLimit+2*patience)
		switch {
		case err != nil:
			return err
		case o.Step == stepLeave:
			return nil
		case o.Rail < 0 || o.Rail >= len(t.Rails), o.Step == stepStart && o.Contender == baseline:
			return errGarbled
		case o.Step == stepStart:
			here.stop()
			here = t.machine(1, o.Rail, l)
		}
		outcome, failure := here.ask(ctx, o)
		if err := answer(l, outcome, failure); err != nil {
			return err
		}
	}
}
