// Package cluster checks all hosts of a job at once: each host by itself, what differs between them, and their links.
//
// Rank 0 leads. The other tasks connect to it, and one of each host becomes a member. Round by round, the leader has
// pairs of members start a process that loads the plugin, passes each the other's handle, and collects what they measured.
// Package judge plans the rounds and finds the NICs at fault.
//
//	leader -> member -> trial end <== plugin, one NIC ==> trial end <- member <- leader
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/sysroot"
	"weft/internal/log"
	"weft/internal/tool/doctor/probe"
)

// Options says how a host takes part. Only the leader's AllPairs, Strict and RatedGbps count.
type Options struct {
	// Probe returns this host's facts, and the environment that the plugin gets under NCCL.
	Probe func(context.Context) (facts probe.Facts, environ []string)
	// Timeout is how long a link may carry nothing, and Wait how long a task may take to arrive.
	Timeout, Wait time.Duration
	AllPairs      bool
	// Strict lets warnings fail a host.
	Strict bool
	// RatedGbps, unless zero, is the speed of the network. A NIC that is itself slower keeps its own.
	RatedGbps float64
	Log       io.Writer
}

// silence is how long a host may send nothing before it counts as hung.
func (o Options) silence() time.Duration { return max(4*o.Timeout, 8*heartbeat) }

// Run does a task's part. The leader calls publish with the report, and all tasks fail if that does.
// They end only after it, as a launcher kills the rest once one has failed.
// If ctx ends first, the leader publishes what it knows.
func Run(ctx context.Context, launch Launch, options Options, publish func(Report) error) error {
	c := launch.credentials()
	if !launch.Leads() {
		return join(ctx, c, launch, options)
	}
	listener, err := launch.listen()
	if err != nil {
		return fmt.Errorf("%w; if another check runs on this host, choose a port as in --leader :%d", err, launch.Port+1)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	l := newLeader(c.self, options)
	l.gather(ctx, c.accept(ctx, listener), launch)
	report := l.check(ctx, true)
	failure := publish(report)
	l.finish(ctx, report, failure != nil)
	return failure
}

// CallOff is for a leader that cannot start. It fails each task that arrives within wait.
func CallOff(ctx context.Context, launch Launch, wait time.Duration) {
	listener, err := launch.listen()
	if err != nil {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := launch.credentials()
	l := newLeader(c.self, Options{Wait: wait, Log: io.Discard})
	l.gather(ctx, c.accept(ctx, listener), launch)
	l.finish(ctx, Report{}, true)
}

func (l Launch) listen() (net.Listener, error) { return net.Listen("tcp", ":"+strconv.Itoa(l.Port)) }

func (l Launch) addresses() (all []string) {
	for _, host := range l.Leaders {
		all = append(all, net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(l.Port)))
	}
	return all
}

func join(ctx context.Context, c credentials, launch Launch, options Options) error {
	began := time.Now()
	leader, err := c.dial(ctx, launch.addresses(), options.Wait)
	if err != nil {
		// The launcher may stop all tasks when this one ends. Hosts that are still starting would then be called absent.
		if left := options.Wait - time.Since(began); launch.Rank != noRank && left > 0 && ctx.Err() == nil {
			fmt.Fprintf(options.Log, "%s: %v; giving the other tasks %v to arrive\n", c.self.Name, err, options.Wait)
			pause(ctx, left)
		}
		if errors.Is(err, errWrongKey) || errors.Is(err, errWrongVersion) {
			return fmt.Errorf("cannot join the leader: %w", err)
		}
		return fmt.Errorf("cannot join the leader, %s: %w. Rank 0 must run there, or on the host that --leader names", launch.Leaders[0], err)
	}
	last, err := follow(ctx, leader, options)
	switch {
	case ctx.Err() != nil:
		return ErrFailedElsewhere
	case err != nil || !last.Failed:
		return err
	case last.Blame != "":
		return fmt.Errorf("%s: %s", c.self.Name, log.Excerpt(last.Blame, maxText))
	}
	return ErrFailedElsewhere
}

// Connect tries every pair of NICs with the host that calls Serve at address. It leaves out each host's own checks.
func Connect(ctx context.Context, address string, options Options) (Report, error) {
	c := pairCredentials()
	other, err := c.dial(ctx, []string{address}, dialLimit)
	if err != nil {
		return Report{}, fmt.Errorf("%w; is 'weft doctor --listen' running there?", err)
	}
	options.AllPairs = true
	l := newLeader(c.self, options)
	l.addHost(l.attach(ctx, other))
	report := l.check(ctx, false)
	l.finish(ctx, report, false)
	return report, nil
}

// Serve waits for one host to call Connect, and does as that orders. It closes the listener.
func Serve(ctx context.Context, listener net.Listener, options Options) error {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	arrivals := pairCredentials().accept(waiting, listener)
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case caller := <-arrivals:
			if caller.err != nil {
				fmt.Fprintf(options.Log, "%v; still waiting\n", caller.err)
				continue
			}
			stop()
			fmt.Fprintf(options.Log, "running with %s, which prints the results\n", caller.Name)
			_, err := follow(ctx, caller.peer, options)
			return err
		}
	}
}

// credentials begin their key with the form of the check, so that neither form admits the other.
func (l Launch) credentials() credentials {
	return credentials{"cluster " + l.Key, self(l.Rank, l.Name)}
}

// pairCredentials has no job's id, as the two hosts are started by hand.
func pairCredentials() credentials {
	return credentials{"pair " + config.Clean(os.Getenv(EnvToken)), self(noRank, "")}
}

func self(rank int, name string) task {
	host, _ := os.Hostname()                         // hostName stands in for none
	namespace, _ := os.Readlink("/proc/self/ns/net") // without /proc, the name must do
	return task{rank, hostName(cmp.Or(name, shortName(host))), sysroot.Live.Text("/proc/sys/kernel/random/boot_id") + namespace}
}

// Leads reports whether this task is the leader.
func (l Launch) Leads() bool {
	if l.Rank != noRank || l.Size == 1 {
		return l.Rank <= 0
	}
	links, _ := netif.Links()                   // without them, no address is this host's
	addresses, _ := netif.Resolve(l.Leaders[0]) // the dial reports that
	return strings.EqualFold(shortName(l.Leaders[0]), self(noRank, "").Name) || slices.ContainsFunc(addresses, func(a netip.Addr) bool {
		return a.IsLoopback() || holderOf(links, a.Unmap()) != ""
	})
}

// holderOf names the interface that has an address.
func holderOf(links []netif.Link, address netip.Addr) string {
	for _, link := range links {
		if slices.ContainsFunc(link.Addrs, func(p netip.Prefix) bool { return p.Addr() == address }) {
			return link.Name
		}
	}
	return ""
}

// shortName leaves an address whole.
func shortName(host string) string {
	if _, err := netip.ParseAddr(host); err != nil {
		host, _, _ = strings.Cut(host, ".")
	}
	return host
}
