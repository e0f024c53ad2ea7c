package survey

// One survey, as each member sees it: ask the neighbours, wait for them, and answer.

import (
	"maps"
	"slices"
	"time"

	"weft/internal/monitor"
)

const (
	// joinTimeout is how long a neighbour has to show that it runs.
	joinTimeout = time.Second
	// surveyTimeout ends a survey in which a neighbour has joined and then never answers.
	surveyTimeout = 10 * time.Second
	// hopMargin lets a member answer in time although one of its own neighbours does not.
	hopMargin = 2 * time.Millisecond
	// leadTime is how long a survey still wins after it has passed, so that its starter can confirm and report.
	leadTime = time.Second
)

type survey[S comparable] struct {
	*ask
	// reply is nil once it has been called.
	reply func(answer, time.Time)
	own   *monitor.Snapshot // its identity only
	// awaited is true for a neighbour that has joined.
	awaited  map[Link[S]]bool
	gathered answer
	// askedAt is set by the next tick, since judging the survey before may have taken long.
	askedAt time.Time
}

// lead is the best survey that may end in a report.
type lead struct {
	priority priority
	until    time.Time
	lastTurn uint64
}

func (s *survey[S]) noteJoined(from Link[S]) {
	if _, isAwaited := s.awaited[from]; isAwaited {
		s.awaited[from] = true
	}
}

// take also accepts an answer that comes after its sender was given up.
func (s *survey[S]) take(from Link[S], a *answer) {
	delete(s.awaited, from)
	if s.reply != nil && len(s.gathered.parts)+len(a.parts) < monitor.MaxNote-maxDictionary-64 {
		s.gathered.parts = append(s.gathered.parts, a.parts...)
	}
	s.gathered.Yield = s.gathered.Yield || a.Yield
}

func (s *survey[S]) due(now time.Time) (at time.Time) {
	if s.askedAt.IsZero() {
		return now
	}
	for _, hasJoined := range s.awaited {
		at = earliest(at, s.deadline(hasJoined))
	}
	return at
}

func (s *survey[S]) deadline(hasJoined bool) time.Time {
	if hasJoined {
		return s.askedAt.Add(s.Within)
	}
	return s.askedAt.Add(min(joinTimeout, s.Within))
}

// Gather surveys the job for weft top. Decode reads what done is given.
func (m *Member[S]) Gather(done func(gathered []byte), now time.Time) {
	m.start(&ask{Purpose: toView}, now, func(a *ask, gathered answer, _ time.Time) {
		done(append(asPart([]byte(a.Dictionary)), gathered.parts...))
	})
}

// Decode returns the snapshots that Gather has gathered.
func Decode(gathered []byte) ([]monitor.Snapshot, error) {
	dictionary, parts, err := cutPart(gathered)
	return unpack(string(dictionary), parts), err
}

func (m *Member[S]) start(a *ask, now time.Time, done func(*ask, answer, time.Time)) {
	own := m.own(now)
	a.Within, a.Job, a.Dictionary = surveyTimeout, own.Job, dictionaryOf(a.shape(own).Brief())
	m.join(m.random.Uint64(), a, Link[S]{}, &own, now, func(gathered answer, now time.Time) { done(a, gathered, now) })
}

func (m *Member[S]) handleAsk(from Link[S], id uint64, a *ask, now time.Time) {
	reply := func(gathered answer, _ time.Time) { m.send(from, &note{Survey: id, Answer: &gathered}) }
	if m.surveys[id] != nil {
		reply(answer{}, now)
		return
	}
	own := m.own(now)
	if asker := m.roster.cards[from]; from.Local != "" && !shares(&own, &asker.Snapshot) && (own.Job == "" || own.Job != a.Job) {
		reply(answer{}, now) // it belongs to another job
		return
	}
	a.Within = min(a.Within, surveyTimeout)
	if s := m.join(id, a, from, &own, now, reply); s.reply != nil {
		m.send(from, &note{Survey: id, Joined: true})
	}
}

func (m *Member[S]) join(id uint64, a *ask, parent Link[S], own *monitor.Snapshot, now time.Time, reply func(answer, time.Time)) *survey[S] {
	s := &survey[S]{ask: a, reply: reply, own: new(own.Identity()), awaited: map[Link[S]]bool{}}
	m.surveys[id] = s
	if a.Purpose == toView {
		m.process.ReadNICs(&own.Traffic)
	} else {
		s.gathered.Yield = !m.follow(a.Priority, now)
	}
	if !s.gathered.Yield {
		snapshots := append(m.askNeighbours(id, s, parent, now), m.roster.gone(own, now)...)
		s.gathered.parts = pack(a.Dictionary, append(snapshots, a.shape(*own)))
		m.tookPart(a.Purpose)
	}
	m.finishIfAnswered(s, now)
	return s
}

func (a *ask) shape(own monitor.Snapshot) monitor.Snapshot {
	switch {
	case a.Purpose == toView:
		return own.Brief()
	case slices.Contains(a.Whole, own.Process.ID):
		return own.ForVerdict()
	}
	return own.ForVerdict().Brief()
}

// follow reports whether a survey is the best under way. If so, it ends the others.
func (m *Member[S]) follow(p priority, now time.Time) bool {
	m.lead.lastTurn = max(m.lead.lastTurn, p.Turn)
	if m.isLed(now) && m.lead.priority.beats(p) {
		return false
	}
	m.lead.priority = p
	for _, other := range m.surveys {
		if other.Purpose != toView && other.Priority != p {
			other.gathered.Yield = true
			m.finishIfAnswered(other, now)
		}
	}
	return true
}

func (m *Member[S]) isLed(now time.Time) bool {
	for _, s := range m.surveys {
		if s.reply != nil && s.Purpose != toView && s.Priority == m.lead.priority {
			return true
		}
	}
	return now.Before(m.lead.until)
}

// askNeighbours returns what is known of those that cannot be asked.
func (m *Member[S]) askNeighbours(id uint64, s *survey[S], parent Link[S], now time.Time) (described []monitor.Snapshot) {
	mates := m.roster.mates(s.own)
	// Without the profiler, only the launcher's name for the job tells which processes belong to it.
	if s.Purpose == toView && parent.Local == "" && s.Job != "" {
		mates = append(mates, m.network.Locals()...)
	}
	asked := []monitor.Address{m.network.Address()}
	if parent.Local != "" {
		asked = append(asked, s.Asked...)
	}
	links := m.roster.choose(m.network.Sessions(), s.own, m.random)
	for _, mate := range mates {
		if !slices.Contains(asked, mate) {
			asked, links = append(asked, mate), append(links, Link[S]{Local: mate})
		}
	}
	for _, link := range slices.DeleteFunc(links, func(link Link[S]) bool { return link == parent }) {
		onward := *s.ask
		if onward.Within, onward.Asked = s.Within-hopMargin-max(s.Within-surveyTimeout/2, 0)/10, nil; link.Local != "" {
			onward.Asked = asked
		}
		if state := m.send(link, &note{Survey: id, Ask: &onward}); state == monitor.Running {
			s.awaited[link] = false
		} else {
			described = append(described, m.roster.describe(link, state, s.own, now)...)
		}
	}
	return described
}

func (m *Member[S]) giveUp(s *survey[S], link Link[S], state monitor.State, now time.Time) {
	var a answer
	if described := m.roster.describe(link, state, s.own, now); described != nil {
		a.parts = pack(s.Dictionary, described)
	}
	s.take(link, &a)
}

func (m *Member[S]) finishIfAnswered(s *survey[S], now time.Time) {
	if s.reply == nil || len(s.awaited) > 0 && !s.gathered.Yield {
		return
	}
	reply, gathered := s.reply, s.gathered
	s.reply, s.gathered, s.awaited = nil, answer{}, nil
	if gathered.Yield {
		gathered.parts = nil
	} else if s.Purpose != toView {
		m.lead.until = now.Add(leadTime)
	}
	reply(gathered, now)
}

func (m *Member[S]) expireSurveys(now time.Time) {
	for id, s := range maps.Clone(m.surveys) { // one that ends may start another
		if s.askedAt.IsZero() {
			s.askedAt = now
		}
		for link, hasJoined := range s.awaited {
			if !now.Before(s.deadline(hasJoined)) {
				m.giveUp(s, link, monitor.Silent, now)
			}
		}
		m.finishIfAnswered(s, now)
		// Until then, a late ask must not start it again.
		if now.Sub(s.askedAt) > 2*surveyTimeout {
			delete(m.surveys, id)
		}
	}
}
