package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"weft/internal/log"
	"weft/internal/tool/bench"
	"weft/internal/tool/cluster/judge"
	"weft/internal/tool/finding"
)

const (
	// inspectLimit allows for libraries that hang as they load, which a host's own check reports.
	inspectLimit = 5 * time.Minute
	// mostMishaps is how often a NIC's process may fail before the NIC is given up.
	mostMishaps = 2
)

// host is a task as the leader sees it. Either session or local is set.
type host struct {
	task
	session *session[answer, order]
	local   *member
	timeout time.Duration

	inventory
	// lost says why the host takes no further part, and lostIn when that was noticed.
	lost   error
	lostIn int
}

// ask returns an answer with an Error if the host is lost, or if ctx ends.
func (h *host) ask(ctx context.Context, o order) answer {
	if err := cmp.Or(h.lost, context.Cause(ctx)); err != nil {
		return answer{Error: err.Error()}
	}
	// The member's own limits must run out first, as it can say more.
	limit := 2 * bench.TrialLimit(h.timeout)
	if o.Step == stepInspect {
		limit = inspectLimit
	}
	limited, cancel := withRunningLimit(ctx, limit, fmt.Errorf("did not finish a step within %v", limit))
	defer cancel()
	a, err := h.exchange(limited, o)
	if err != nil {
		if ctx.Err() == nil {
			h.lost = err
		}
		return answer{Error: err.Error()}
	}
	a.Error = log.Excerpt(a.Error, maxText)
	return a
}

func (h *host) exchange(ctx context.Context, o order) (answer, error) {
	if h.local != nil {
		return within(ctx, func() answer { return h.local.obey(ctx, o) })
	}
	h.session.send(o)
	return h.receive(ctx)
}

func (h *host) receive(ctx context.Context) (answer, error) {
	a, err := h.session.receive(ctx)
	if a.Stopped {
		err = errStopped
	} else if a.GaveUp {
		err = errGaveUp
	}
	return a, err
}

// dismiss gives a task its last order. One that is lost but still listens ends with the others.
func (h *host) dismiss(ctx context.Context, o order) {
	if o.Step = stepFinish; h.session != nil && (h.lost != nil || ctx.Err() != nil) {
		h.session.send(o)
	} else {
		h.ask(ctx, o)
	}
	if h.session != nil {
		h.session.end(nil)
	}
}

type leader struct {
	options Options
	started time.Time
	// hosts has the leader's own first. spares are the other tasks of those hosts, which only wait for the outcome.
	hosts, spares []*host
	absent        absence
	// latecomers ends the wait for tasks that come too late, and returns them. It is nil where there was no gathering.
	latecomers func() []*host

	rails []rail
	nics  []*placedNIC // as the judge numbers them
	judge *judge.Check
	links []link // as the judge numbers its trials

	rounds, screeningRounds int
}

// placedNIC is a NIC with its place in the cluster.
type placedNIC struct {
	*NIC
	host  *host
	index int // among the host's
	// mishaps say why its process has failed.
	mishaps []string
}

func (n *placedNIC) end() End { return End{n.host.Name, n.Name} }

func newLeader(self task, options Options) *leader {
	return &leader{options: options, started: time.Now(), hosts: []*host{{task: self, local: &member{options: options}, timeout: options.Timeout}}}
}

// attach starts a session that lasts until the task is dismissed, even if ctx ends.
func (l *leader) attach(ctx context.Context, p peer) *host {
	return &host{task: p.task, session: newSession[answer, order](context.WithoutCancel(ctx), p.link, l.options.silence(), nil), timeout: l.options.Timeout}
}

func (l *leader) addHost(h *host) {
	l.hosts, l.hosts[0].local.reachedAt = append(l.hosts, h), localAddress(h.session.link)
}

func (l *leader) progress(format string, args ...any) {
	fmt.Fprintf(l.options.Log, format+"\n", args...)
}

// check runs all rounds. whole adds each host's own findings and settings to the report.
func (l *leader) check(ctx context.Context, whole bool) Report {
	l.tellApart()
	l.progress("checking %s", finding.Counted(len(l.hosts), "host"))
	atOnce(l.hosts, func(_ int, h *host) { h.inventory = h.ask(ctx, order{Step: stepInspect}).Inventory.cleaned() })
	l.placeNICs()
	l.withdrawLost()

	screening, count := l.judge.Screening(l.options.AllPairs)
	l.screeningRounds = count
	for pairs := range screening {
		if ctx.Err() != nil {
			break
		}
		l.runRound(ctx, pairs, fmt.Sprintf("of %d", l.screeningRounds))
	}
	for pairs := l.judge.Next(); len(pairs) > 0 && ctx.Err() == nil; pairs = l.judge.Next() {
		l.runRound(ctx, pairs, "for a closer look")
	}
	if l.isStopped(ctx) {
		l.withdrawLost()
		return l.stoppedReport(whole)
	}
	return l.report(whole)
}

// tellApart renames hosts that share a name, as containers may.
func (l *leader) tellApart() {
	count := map[string]int{}
	for _, h := range l.hosts {
		count[h.Name]++
	}
	for i, h := range l.hosts {
		if count[h.Name] > 1 {
			h.Name += fmt.Sprint("_rank", max(h.Rank, i))
		}
	}
}

func (l *leader) placeNICs() {
	var lists [][]NIC
	for _, h := range l.hosts {
		lists = append(lists, h.NICs)
	}
	l.rails = matchRails(lists)
	ownRails := map[netip.Prefix]int{} // to the judge, each cable between two hosts is a rail
	var nics []judge.NIC
	for at, h := range l.hosts {
		for index := range h.NICs {
			n := &h.NICs[index]
			nic := judge.NIC{Name: n.Name, Host: at, Rail: n.Rail, Mbps: n.SpeedMbps, RDMA: n.RDMA, Virtual: n.Virtual}
			if nic.Direct = l.rails[n.Rail].direct; nic.Direct {
				if _, isKnown := ownRails[n.subnet()]; !isKnown {
					ownRails[n.subnet()] = len(l.rails) + len(ownRails)
				}
				nic.Rail = ownRails[n.subnet()]
			}
			if rated := int(l.options.RatedGbps * 1000); rated > 0 && (nic.Virtual || nic.Mbps == 0 || rated < nic.Mbps) {
				nic.Mbps, nic.Virtual = rated, false
			}
			nics, l.nics = append(nics, nic), append(l.nics, &placedNIC{NIC: n, host: h, index: index})
		}
	}
	l.judge = judge.New(nics)
}

func (l *leader) runRound(ctx context.Context, pairs []judge.Pair, purpose string) {
	l.rounds++
	l.progress("round %d %s: %s", l.rounds, purpose, finding.Counted(len(pairs), "pair"))
	// All processes start before any traffic, which would otherwise compete with them on a shared machine.
	opened, results := make([][2]answer, len(pairs)), make([][2]answer, len(pairs))
	l.askEnds(ctx, pairs, opened, func(at, _ int, nic *placedNIC) (order, bool) {
		return order{Step: stepOpen, NIC: nic.index, Trace: pairs[at].Trace}, true
	})
	copy(results, opened)
	l.askEnds(ctx, pairs, results, func(at, rank int, _ *placedNIC) (order, bool) {
		return order{Step: stepRun, Rank: rank, Handle: opened[at][1-rank].Handle}, opened[at][0].Error == "" && opened[at][1].Error == ""
	})
	if ctx.Err() != nil {
		return // the round was cut short
	}
	for at, p := range pairs {
		tried := newLink(p, l.rounds, results[at])
		for rank, nic := range []*placedNIC{l.nics[p.A], l.nics[p.B]} {
			if mishap := results[at][rank].Error; mishap != "" && !p.Trace && nic.host.lost == nil {
				nic.mishaps = append(nic.mishaps, mishap)
			}
		}
		l.links = append(l.links, tried)
		l.judge.Record(tried.Trial)
	}
	l.withdrawLost()
}

// askEnds gives both ends of each pair their orders at once.
func (l *leader) askEnds(ctx context.Context, pairs []judge.Pair, answers [][2]answer, orderFor func(at, rank int, nic *placedNIC) (order, bool)) {
	atOnce(pairs, func(at int, p judge.Pair) {
		atOnce([]*placedNIC{l.nics[p.A], l.nics[p.B]}, func(rank int, nic *placedNIC) {
			if o, isDue := orderFor(at, rank, nic); isDue {
				answers[at][rank] = nic.host.ask(ctx, o)
			}
		})
	})
}

func (l *leader) withdrawLost() {
	for _, h := range l.hosts {
		for h.lost == nil && h.session != nil && h.session.alive.Err() != nil {
			_, h.lost = h.receive(context.Background()) // its last words may say why it has gone
		}
		if h.lost != nil && h.lostIn == 0 {
			h.lostIn = max(l.rounds, 1)
			if !h.wasStopped() { // all may have been
				l.progress("going on without %s, which %v", h.Name, h.lost)
			}
		}
	}
	for id, nic := range l.nics {
		if nic.host.lost != nil || len(nic.mishaps) >= mostMishaps {
			l.judge.Withdraw(id)
		}
	}
}

// finish tells every task the outcome.
func (l *leader) finish(ctx context.Context, report Report, failed bool) {
	blame := map[string]string{}
	// Where most hosts are bad, their lines would bury the report.
	if len(report.BadHosts) <= maxEvidence {
		for _, f := range slices.Backward(report.Findings) {
			for _, name := range f.Hosts {
				if slices.Contains(report.BadHosts, name) {
					blame[name] = f.Title
				}
			}
		}
	}
	var late []*host
	if l.latecomers != nil {
		late = l.latecomers()
	}
	atOnce(slices.Concat(l.hosts, l.spares, late), func(at int, h *host) {
		o := order{Failed: failed}
		if at < len(l.hosts) {
			o.Blame = blame[h.Name]
		} else if at >= len(l.hosts)+len(l.spares) {
			o = order{Failed: true, Blame: "it came after the check had begun. Give --wait more time"}
		}
		h.dismiss(ctx, o)
	})
}

func atOnce[T *host | *placedNIC | judge.Pair](items []T, work func(at int, item T)) {
	var all sync.WaitGroup
	for at, item := range items {
		all.Go(func() { work(at, item) })
	}
	all.Wait()
}
