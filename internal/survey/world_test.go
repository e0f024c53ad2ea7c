package survey

// A job of real members under a fake clock. Notes take time by their size, and stay in order on each link.

import (
	"container/heap"
	"math/rand/v2"
	"slices"
	"time"

	"weft/internal/monitor"
	"weft/internal/monitor/jobtest"
)

const (
	timeout   = 30 * time.Second
	everyone  = "a1b2c3d4e5f60718"
	latency   = 300 * time.Microsecond
	perByte   = 10 * time.Nanosecond
	startTime = 1e9
)

type event struct {
	at   time.Duration
	nth  int
	work func()
}

type events []event

func (e events) Len() int { return len(e) }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].nth < e[j].nth
}
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

type line struct {
	at   time.Duration
	text string
}

type world struct {
	jobtest.Job
	ranks     []*process
	byAddress map[monitor.Address]*process
	hosts     map[string][]monitor.Address
	random    *rand.Rand
	queue     events
	posted    int
	notes     int
	lines     []line
	verdicts  []monitor.Verdict
}

// process numbers its sessions by the peer's rank, from 1.
type process struct {
	*jobtest.Rank
	world    *world
	session  int
	member   *Member[int]
	sessions func() []int
	greeting []byte
	arrival  map[*process]time.Duration
	held     []func() // while it is stopped
	alarm    time.Time
	recorded int
	nicReads int
}

func newWorld(job jobtest.Job, seed uint64) *world {
	w := &world{Job: job, byAddress: map[monitor.Address]*process{}, hosts: map[string][]monitor.Address{}, random: rand.New(rand.NewPCG(seed, 0))}
	for i, rank := range job {
		p := &process{Rank: rank, world: w, session: i + 1, arrival: map[*process]time.Duration{}, sessions: func() []int { return nil }}
		p.member = NewMember(p, p, timeout, w.random.Uint64())
		w.ranks, w.byAddress[p.Address()] = append(w.ranks, p), p
		w.hosts[p.Process.Host] = append(w.hosts[p.Process.Host], p.Address())
	}
	for _, p := range w.ranks {
		for range p.Communicators {
			p.do(p.member.Opened)
		}
	}
	w.run(2 * time.Second)
	return w
}

// connect gives each rank its sessions. With greets false the ranks do not learn who their neighbours are, which saves time among millions of sessions.
func (w *world) connect(peers func(rank int) []int, greets bool) {
	for i, p := range w.ranks {
		p.sessions = func() (sessions []int) {
			for _, peer := range peers(i) {
				sessions = append(sessions, peer+1)
			}
			return sessions
		}
		if greets {
			for _, session := range p.sessions() {
				p.Send(Link[int]{Session: session}, p.greeting)
			}
		}
	}
	w.run(time.Second)
	w.notes = 0
}

// ring joins the last rank of each host to the first of the next, as NCCL's ring does.
func (w *world) ring(rank int) (peers []int) {
	for _, peer := range []int{(rank + 1) % len(w.Job), (rank + len(w.Job) - 1) % len(w.Job)} {
		if w.Job[peer].Process.Host != w.Job[rank].Process.Host && !slices.Contains(peers, peer) {
			peers = append(peers, peer)
		}
	}
	return peers
}

func (w *world) clock() time.Duration { return *w.Job[0].Now }

func (w *world) time() time.Time { return time.Unix(startTime, 0).Add(w.clock()) }

func (w *world) post(at time.Duration, work func()) {
	w.posted++
	heap.Push(&w.queue, event{at, w.posted, work})
}

func (w *world) run(span time.Duration) {
	end := w.clock() + span
	for len(w.queue) > 0 && w.queue[0].at <= end {
		next := heap.Pop(&w.queue).(event)
		w.Wait(max(next.at-w.clock(), 0))
		next.work()
	}
	w.Wait(end - w.clock())
}

func (p *process) do(work func(now time.Time)) {
	w := p.world
	switch p.State {
	case monitor.Stopped:
		p.held = append(p.held, func() { p.do(work) })
	case monitor.Running:
		work(w.time())
		if next := p.member.Tick(w.time()); !next.IsZero() && !next.Equal(p.alarm) {
			p.alarm = next
			w.post(w.clock()+next.Sub(w.time()), func() {
				if p.alarm.Equal(next) {
					p.alarm = time.Time{}
					p.do(func(time.Time) {})
				}
			})
		}
	}
}

func (p *process) resume() {
	p.State = monitor.Running
	for _, work := range p.held {
		work()
	}
	p.held = nil
}

func (p *process) kill() {
	p.State = monitor.Died
	for _, session := range p.sessions() {
		peer := p.world.ranks[session-1]
		p.carry(peer, 0, func(now time.Time) { peer.member.HandleEnd(p.session, monitor.Died, now) })
	}
}

func (p *process) carry(to *process, size int, handle func(time.Time)) {
	w := p.world
	p.arrival[to] = max(p.arrival[to], w.clock()+latency+time.Duration(w.random.Int64N(int64(latency)))) + time.Duration(size)*perByte
	w.post(p.arrival[to], func() { to.do(handle) })
}

func (p *process) Snapshot() monitor.Snapshot {
	s := p.Take()
	s.Copy, s.Verdicts = "c", p.member.Reported()
	return s
}

func (p *process) ReadNICs(*monitor.Traffic) { p.nicReads++ }

func (p *process) LastCall() (uint64, time.Duration) {
	last, _ := p.Rank.LastCall()
	return p.Calls, p.world.clock() + monitor.Duration(last.Age)
}

func (p *process) Report(v monitor.Verdict, _ int) {
	p.world.verdicts = append(p.world.verdicts, v)
	p.ReportEnd(v.Summary)
}

func (p *process) ReportEnd(text string) {
	p.world.lines = append(p.world.lines, line{p.world.clock(), text})
}

func (p *process) RecordCalls() { p.recorded++ }

func (p *process) Address() monitor.Address { return monitor.NewAddress(p.Process, "c") }

func (p *process) Locals() []monitor.Address { return p.world.hosts[p.Process.Host] }

func (p *process) Sessions() []int {
	return slices.DeleteFunc(p.sessions(), func(session int) bool { return p.world.ranks[session-1].State == monitor.Died })
}

func (p *process) Send(to Link[int], note []byte) monitor.State {
	p.world.notes++
	if to.Local == "" {
		peer := p.world.ranks[to.Session-1]
		p.carry(peer, len(note), func(now time.Time) { peer.member.HandleRemote(p.session, note, now) })
		return monitor.Running
	}
	peer := p.world.byAddress[to.Local]
	if peer.State == monitor.Running {
		p.carry(peer, len(note), func(now time.Time) { peer.member.HandleLocal(note, now) })
	}
	return peer.State
}

func (p *process) Greet(note []byte) { p.greeting = note }
