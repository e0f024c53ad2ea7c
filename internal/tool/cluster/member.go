package cluster

// A host's own part of a check. The leader's host has one too.

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/log"
	"weft/internal/tool/bench"
	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/probe"
)

// ErrFailedElsewhere ends a task of a cluster that has failed its check through no fault of this host.
var ErrFailedElsewhere = errors.New("the cluster has failed its check")

var errOutOfTurn = errors.New("refused an order that is malformed or out of turn")

// trialEnd is this host's end of a trial or a trace.
type trialEnd interface {
	Run(ctx context.Context, rank int, peerHandle []byte) (bench.TrialResult, error)
	Close() error
}

type member struct {
	options Options
	// reachedAt is an address of this host over which the check's own connections work.
	reachedAt netip.Addr

	inspected  bool
	nics       []NIC
	interfaces []string           // by NIC
	setups     []bench.TrialSetup // by NIC
	end        trialEnd           // nil between trials
}

func localAddress(conn net.Conn) netip.Addr {
	return conn.LocalAddr().(*net.TCPAddr).AddrPort().Addr().Unmap().WithZone("")
}

// follow obeys the leader until the check is over, and returns the last order.
func follow(ctx context.Context, leader peer, options Options) (order, error) {
	s := newSession[order, answer](context.WithoutCancel(ctx), leader.link, options.silence(), &answer{GaveUp: true})
	defer s.end(nil)
	defer context.AfterFunc(ctx, func() {
		s.send(answer{Stopped: true})
		s.end(errStopped)
	})()
	// A step that hangs in a driver must not keep the task alive once the session is over.
	patience, giveUp := context.WithCancel(context.WithoutCancel(ctx))
	defer giveUp()
	context.AfterFunc(s.alive, func() { time.AfterFunc(options.Timeout, giveUp) })
	m := member{options: options, reachedAt: localAddress(leader.link)}
	last, _ := within(patience, func() order { return m.obeyAll(s) })
	if last.Step != stepFinish {
		return last, fmt.Errorf("the check did not finish: its leader, %s at %v, %w", leader.Name, leader.link.RemoteAddr(), context.Cause(s.alive))
	}
	return last, nil
}

// within leaves work running if ctx ends first.
func within[T order | answer](ctx context.Context, work func() T) (result T, err error) {
	done := make(chan T, 1)
	go func() { done <- work() }()
	select {
	case result = <-done:
		return result, nil
	case <-ctx.Done():
		return result, context.Cause(ctx)
	}
}

// obeyAll returns the order to finish, or none if the session ends first.
func (m *member) obeyAll(s *session[order, answer]) order {
	defer func() { _ = m.closeEnd() }() // there is nobody left to tell
	for {
		next, err := s.receive(context.Background())
		if err != nil {
			return order{}
		}
		s.send(m.obey(s.alive, next))
		if next.Step == stepFinish {
			return next
		}
	}
}

func (m *member) obey(ctx context.Context, o order) (a answer) {
	err := errOutOfTurn
	switch {
	case o.Step == stepInspect && !m.inspected:
		a.Inventory, err = m.inspect(ctx), nil
	case o.Step == stepOpen && o.NIC >= 0 && o.NIC < len(m.nics):
		a.Handle, err = m.open(ctx, o)
	case o.Step == stepRun && m.end != nil:
		if a.Result, err = m.end.Run(ctx, o.Rank, o.Handle); err != nil {
			err = errors.Join(err, m.closeEnd())
		}
	case o.Step == stepFinish:
		err = m.closeEnd()
	}
	if err != nil {
		return answer{Error: log.Excerpt(strings.ReplaceAll(err.Error(), "\n", ": "), maxText)}
	}
	return a
}

func (m *member) inspect(ctx context.Context) inventory {
	facts, environ := m.options.Probe(ctx)
	report := doctor.Check(sysroot.Live, facts)
	taken, interfaces := takeInventory(facts, report)
	m.inspected, m.nics, m.interfaces = true, taken.NICs, interfaces
	for _, nic := range m.nics {
		m.setups = append(m.setups, bench.TrialSetup{
			Library: facts.Weft.Path, Device: nic.Name, Sockets: !nic.RDMA, Timeout: m.options.Timeout,
			Environ: slices.Concat(environ, m.confine(nic, facts, report)),
		})
	}
	return taken
}

// confine returns the settings under which a trial depends on no other rail than its own.
func (m *member) confine(nic NIC, facts probe.Facts, report doctor.Report) (environ []string) {
	if !nic.RDMA {
		return []string{config.EnvInterfaces + "==" + nic.Name}
	}
	// TCP behind RDMA would carry the bytes to a peer that has no RDMA.
	environ = []string{config.EnvBackend + "=" + string(facts.Weft.Startup.Backend)}
	// The control channel would take the first interface, which may belong to a dead rail.
	if name := holderOf(facts.Links, m.reachedAt); slices.ContainsFunc(report.Rails, func(r doctor.Rail) bool { return r.Name == name }) {
		environ = append(environ, config.EnvInterfaces+"=="+name)
	}
	return environ
}

func (m *member) open(ctx context.Context, o order) ([]byte, error) {
	_ = m.closeEnd() // its result has been given
	if o.Trace {
		t, err := openTrace(m.interfaces[o.NIC], m.nics)
		if err != nil {
			return nil, err
		}
		m.end = t
		return t.handle, nil
	}
	t, err := bench.OpenTrial(ctx, m.setups[o.NIC])
	if err != nil {
		return nil, err
	}
	m.end = t
	return t.Handle, nil
}

func (m *member) closeEnd() (err error) {
	if m.end != nil {
		err, m.end = m.end.Close(), nil
	}
	return err
}

func remoteAddress(conn net.Conn) netip.Addr {
	return conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
}
