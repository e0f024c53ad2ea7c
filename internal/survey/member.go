package survey

import (
	"math/rand/v2"
	"slices"
	"time"

	"weft/internal/monitor"
)

const (
	// keptClosed is how many closed communicators a process still answers for.
	keptClosed = 8
	// greetingPause keeps a job that opens many communicators from telling thousands of sessions of each.
	greetingPause = time.Second
)

// Process is what a member knows of its own process, and tells it.
type Process interface {
	// Snapshot leaves out the NICs' counters, which a sick NIC is slow to give. ReadNICs adds them.
	Snapshot() monitor.Snapshot
	ReadNICs(*monitor.Traffic)
	// LastCall returns a count that grows with each of NCCL's calls, and the time since the latest.
	LastCall() (count uint64, age time.Duration)
	// Report and ReportEnd are called on one rank of the job, and RecordCalls on every rank.
	Report(v monitor.Verdict, others int)
	ReportEnd(line string)
	RecordCalls()
}

// Network carries a member's notes.
type Network[S comparable] interface {
	Address() monitor.Address
	// Locals lists the processes on this host that use weft, of any job.
	Locals() []monitor.Address
	Sessions() []S
	// Send returns Running if the note is on its way. Otherwise it says what is known of the receiver.
	Send(to Link[S], note []byte) monitor.State
	// Greet sets the note that each session gets once.
	Greet(note []byte)
}

// Member is one process's part in its job's surveys. After any call, Tick says when it needs the next.
type Member[S comparable] struct {
	process Process
	network Network[S]
	random  *rand.Rand
	starter uint64 // for its surveys' priority

	roster roster[S]
	open   int // communicators
	closed []closedRecord
	// greetAt is when the sessions are next told of a change, if one is due.
	greetAt, greetedAt time.Time

	surveys map[uint64]*survey[S]
	lead    lead
	watch   watch
}

type closedRecord struct {
	monitor.Communicator
	at time.Time
}

// NewMember returns a member that starts a survey when its process has made no call for the timeout. With no timeout, it only answers.
func NewMember[S comparable](process Process, network Network[S], timeout time.Duration, seed uint64) *Member[S] {
	random := rand.New(rand.NewPCG(seed, seed))
	return &Member[S]{
		process: process, network: network, random: random, starter: random.Uint64(),
		roster: roster[S]{map[Link[S]]card{}}, surveys: map[uint64]*survey[S]{}, watch: watch{timeout: timeout},
	}
}

// Opened follows the opening of a communicator.
func (m *Member[S]) Opened(now time.Time) {
	m.open++
	own, present := m.own(now), m.network.Locals()
	m.watch.place(&own)
	m.roster.prune(&own, present)
	m.announce(&own, present, now)
}

// Closed takes the last record of a communicator.
func (m *Member[S]) Closed(last monitor.Communicator, now time.Time) {
	m.open--
	last.Closed = true
	m.closed = append(m.closed[max(len(m.closed)+1-keptClosed, 0):], closedRecord{last, now})
	own := m.own(now)
	m.announce(&own, m.roster.mates(&own), now)
}

// Exit leaves the process's last record with its neighbours, so that they do not take it for killed.
// Until HasLeft, the member checks whether a wait that it has reported is over.
func (m *Member[S]) Exit(now time.Time) {
	own := m.own(now)
	last := own.ForVerdict().Brief()
	last.State, last.Waits, last.Verdicts = monitor.Exited, nil, nil
	encoded := (&note{From: m.network.Address(), Card: &last}).encode()
	// One whose card is still on its way may belong to the job too.
	for _, address := range append(m.roster.mates(&own), m.roster.unknown(m.network.Locals())...) {
		if address != m.network.Address() {
			m.network.Send(Link[S]{Local: address}, encoded)
		}
	}
	m.tellSessions(encoded, &own)
	m.greetAt = time.Time{}
	m.watch.exit(now)
}

// tellSessions gives news only to a few, as each rank of an all-to-all has thousands. The others keep the first card.
func (m *Member[S]) tellSessions(card []byte, own *monitor.Snapshot) {
	m.network.Greet(card)
	for _, link := range m.roster.choose(m.network.Sessions(), own, m.random) {
		m.network.Send(link, card)
	}
}

func (m *Member[S]) announce(own *monitor.Snapshot, to []monitor.Address, now time.Time) {
	if m.watch.exiting {
		return // the last record stands
	}
	for _, address := range to {
		if link := (Link[S]{Local: address}); address != m.network.Address() {
			_, known := m.roster.cards[link]
			m.send(link, &note{Card: cardOf(own), Reply: !known})
		}
	}
	if m.greetAt = m.greetedAt.Add(greetingPause); m.greetAt.Before(now) || m.open == 0 {
		m.greetAt = now
	}
}

// cardOf holds no calls but those of closed communicators, which are final.
func cardOf(own *monitor.Snapshot) *monitor.Snapshot {
	c, brief := own.Identity(), own.ForVerdict().Brief()
	for i, record := range brief.Communicators {
		if record.Closed {
			c.Communicators[i] = record
		}
	}
	return &c
}

func (m *Member[S]) own(now time.Time) monitor.Snapshot {
	s := m.process.Snapshot()
	for _, record := range m.closed {
		s.Communicators = append(slices.Clip(s.Communicators), record.Later(now.Sub(record.at).Seconds()))
	}
	return s
}

func (m *Member[S]) send(to Link[S], n *note) monitor.State {
	if to.Local != "" {
		n.From = m.network.Address()
	}
	return m.network.Send(to, n.encode())
}

// HandleLocal takes a note from a process of the same user on this host.
func (m *Member[S]) HandleLocal(encoded []byte, now time.Time) {
	if n, err := decode(encoded); err == nil && n.From != "" {
		m.handle(Link[S]{Local: n.From}, n, now)
	}
}

// HandleRemote takes a note from a session.
func (m *Member[S]) HandleRemote(from S, encoded []byte, now time.Time) {
	if n, err := decode(encoded); err == nil {
		m.handle(Link[S]{Session: from}, n, now)
	}
}

func (m *Member[S]) handle(from Link[S], n *note, now time.Time) {
	switch s := m.surveys[n.Survey]; {
	case n.Card != nil && (m.open > 0 || from.Local == ""): // a later Opened asks the host's processes again
		m.roster.note(from, *n.Card, now)
		if n.Reply {
			own := m.own(now)
			m.send(from, &note{Card: cardOf(&own)})
		}
	case n.Ask != nil:
		m.handleAsk(from, n.Survey, n.Ask, now)
	case s == nil:
	case n.Joined:
		s.noteJoined(from)
	case n.Answer != nil:
		s.take(from, n.Answer)
		m.finishIfAnswered(s, now)
	}
}

// HandleEnd says that a session is over. The state is empty if its process may well go on.
func (m *Member[S]) HandleEnd(session S, state monitor.State, now time.Time) {
	link := Link[S]{Session: session}
	m.roster.lose(link, state)
	for _, s := range m.surveys {
		if _, isAwaited := s.awaited[link]; isAwaited {
			m.giveUp(s, link, state, now)
			m.finishIfAnswered(s, now)
		}
	}
}

// Tick does what is due. It returns when to call it again, or zero for never.
func (m *Member[S]) Tick(now time.Time) time.Time {
	if !m.greetAt.IsZero() && !now.Before(m.greetAt) {
		own := m.own(now)
		m.tellSessions((&note{Card: cardOf(&own)}).encode(), &own)
		m.greetAt, m.greetedAt = time.Time{}, now
	}
	m.expireSurveys(now)
	next := earliest(m.greetAt, m.tickWatch(now))
	for _, s := range m.surveys {
		next = earliest(next, s.due(now))
	}
	return next
}

// earliest takes zero for never.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
