package bench

import (
	"context"
	"fmt"
	"net"
	"sync"

	"weft/internal/tool/child"
)

// maxUngreeted bounds the connections that strangers can hold open at once.
const maxUngreeted = 32

// Serve waits for one machine to call Connect, runs rank 1 for it, and returns. It closes the listener.
func Serve(ctx context.Context, listener *net.TCPListener, options Options) error {
	l, theirs, err := awaitLeader(ctx, listener, options)
	if err != nil {
		return err
	}
	defer l.Close()
	if err := child.Send(l, options.greeting()); err != nil {
		return fmt.Errorf("%v %w", l.RemoteAddr(), err)
	}
	if err := options.greeting().mismatch(theirs, l); err != nil {
		return err
	}
	fmt.Fprintf(options.Log, "running with %v, which prints the results\n", l.RemoteAddr())
	return relay(ctx, l, newMachine(options, 1, routeOf(l)))
}

// awaitLeader greets callers side by side, so that a silent stranger cannot keep the leader out.
func awaitLeader(ctx context.Context, listener *net.TCPListener, options Options) (child.Link, greeting, error) {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	var first sync.Once
	var leader child.Link
	var hello greeting
	greet := func(l child.Link) {
		theirs, err := receiveGreeting(ctx, l)
		if err == nil {
			first.Do(func() { leader, hello, l = l, theirs, child.Link{} })
			cancel()
		} else if ctx.Err() == nil {
			fmt.Fprintf(options.Log, "turned away %v, which %v; still waiting\n", l.RemoteAddr(), err)
		}
		if l.Conn != nil {
			_ = l.Close()
		}
	}

	var greeters sync.WaitGroup
	places := make(chan struct{}, maxUngreeted)
	conn, err := listener.Accept()
	for ; err == nil; conn, err = listener.Accept() {
		places <- struct{}{}
		l := newLink(conn)
		greeters.Go(func() {
			greet(l)
			<-places
		})
	}
	cancel()
	greeters.Wait()
	if leader.Conn == nil {
		return child.Link{}, greeting{}, fmt.Errorf("wait for the other machine: %w", err)
	}
	return leader, hello, nil
}

// relay passes requests to the rank. It keeps reading meanwhile, to notice at once that the leader has gone.
func relay(ctx context.Context, l child.Link, here *machine) error {
	defer here.stop()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	requests := make(chan request)
	go func() {
		defer close(requests)
		limit := hangTimeout
		for {
			req, err := child.Receive[request](ctx, l, limit)
			if err != nil {
				cancel(fmt.Errorf("the benchmark did not finish: %v %w", l.RemoteAddr(), err))
				return
			}
			if req.Step == stepLeave {
				return
			}
			select {
			case requests <- req:
				limit = req.timeLimit() + 2*hangTimeout
			case <-ctx.Done():
				return
			}
		}
	}()

	for req := range requests {
		outcome, failure := here.ask(ctx, req)
		unsent := answer(l, outcome, failure)
		if failure != nil {
			return failure
		}
		if unsent != nil {
			return fmt.Errorf("%v %w", l.RemoteAddr(), unsent)
		}
	}
	return context.Cause(ctx)
}
