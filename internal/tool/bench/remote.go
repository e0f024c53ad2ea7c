package bench

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
)

const (
	program         = "weft bench"
	protocolVersion = 1

	greetingLimit = 5 * time.Second
	dialLimit     = 5 * time.Second
	// The other machine's own time limit must run out first, as its report says more.
	relayMargin = 5 * time.Second
)

// greeting is the first message each way between two machines. Every protocol version keeps its first two fields.
type greeting struct {
	Program   string `json:"program"`
	Protocol  int    `json:"protocol"`
	Libraries int    `json:"libraries"`
	Backends  string `json:"backends,omitzero"`
}

func (o Options) greeting() greeting {
	return greeting{Program: program, Protocol: protocolVersion, Libraries: len(o.Libraries), Backends: strings.Join(o.Backends, ",")}
}

func receiveGreeting(ctx context.Context, l child.Link) (greeting, error) {
	theirs, err := child.Receive[greeting](ctx, l, greetingLimit)
	if err == nil && theirs.Program != program {
		err = child.ErrGarbled
	}
	return theirs, err
}

func (g greeting) mismatch(theirs greeting, l child.Link) error {
	switch {
	case g.Protocol != theirs.Protocol:
		return fmt.Errorf("%v speaks version %d of the benchmark's protocol and this machine version %d; run the same weft on both",
			l.RemoteAddr(), theirs.Protocol, g.Protocol)
	case g.Libraries != theirs.Libraries:
		return fmt.Errorf("the number of libraries is %d at %v and %d here; name the same ones on both machines",
			theirs.Libraries, l.RemoteAddr(), g.Libraries)
	case g.Backends != theirs.Backends:
		return fmt.Errorf("--backends is %q at %v and %q here; give both machines the same", theirs.Backends, l.RemoteAddr(), g.Backends)
	}
	return nil
}

func routeOf(l child.Link) route {
	ip := func(address net.Addr) netip.Addr { return address.(*net.TCPAddr).AddrPort().Addr().Unmap() }
	return route{Local: ip(l.LocalAddr()), Peer: ip(l.RemoteAddr())}
}

// Connect measures between this machine and the one that calls Serve at address.
func Connect(ctx context.Context, address string, options Options, plan Plan) (Report, error) {
	conn, err := dial(ctx, address)
	if err != nil {
		return Report{}, fmt.Errorf("%w; is 'weft bench --listen' running there?", err)
	}
	defer conn.Close()
	l := newLink(conn)

	var theirs greeting
	if err = child.Send(l, options.greeting()); err == nil {
		theirs, err = receiveGreeting(ctx, l)
	}
	if err != nil {
		return Report{}, fmt.Errorf("%s is not a waiting 'weft bench --listen': it %w", address, err)
	}
	if err := options.greeting().mismatch(theirs, l); err != nil {
		return Report{}, err
	}

	here := newMachine(options, 0, routeOf(l))
	defer here.stop()
	report, err := lead(ctx, pair{here, peer{l}}, options, plan, here.route)
	if err != nil {
		return Report{}, err
	}
	return report, child.Send(l, request{Step: stepLeave})
}

// dial outlasts a few refusals, so that a script may start both machines at once.
func dial(ctx context.Context, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialLimit}
	for began := time.Now(); ; time.Sleep(100 * time.Millisecond) {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if !errors.Is(err, unix.ECONNREFUSED) || time.Since(began) > dialLimit {
			return conn, err
		}
	}
}

// peer is the side whose rank runs on the other machine.
type peer struct{ link child.Link }

func (p peer) ask(ctx context.Context, req request) (reply, error) {
	outcome, err := exchange(ctx, p.link, req, req.timeLimit()+relayMargin)
	if err == nil && !outcome.answers(req) {
		err = child.ErrGarbled
	}
	if err != nil {
		return reply{}, fmt.Errorf("%v: %w", p.link.RemoteAddr(), err)
	}
	return outcome, nil
}

// answers reports whether another machine's reply has what the request calls for.
func (r reply) answers(req request) bool {
	switch req.Step {
	case stepStart:
		return len(r.Handle) == nccl.HandleSize
	case stepBatch, stepIdle:
		return r.Elapsed > 0 && r.CPU >= 0
	}
	return true
}
