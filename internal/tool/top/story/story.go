package story

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// KindLost is the kind of an incident that nobody logged: a process that its peers lost.
const KindLost = "lost"

// Story is what happened to one run.
type Story struct {
	Run
	// Cause is nil if nothing held the job up or failed it.
	Cause *Incident `json:"cause"`
	// Consequences followed from the cause.
	Consequences []*Incident `json:"consequences"`
	// Others is the rest, in the order of time.
	Others []*Incident `json:"others"`
	// Stuck says that a wait for a rank or for a link never ended.
	Stuck bool `json:"stuck"`
	// LastCalls has each process's latest record of each communicator.
	LastCalls []monitor.Event `json:"lastCalls"`
}

// Incident is the events that are alike, in any number of processes. The earliest speaks for all.
type Incident struct {
	Time    time.Time `json:"time"`
	Kind    string    `json:"kind"`
	Message string    `json:"message"`
	// Processes logged it, or were lost. The first is the earliest.
	Processes []wire.Process `json:"processes"`
	Events    int            `json:"events"`
	// Ended is for a wait that the job got over.
	Ended bool `json:"ended,omitempty"`
}

// Tell reads the run's files.
func (r Run) Tell(notes Notes) Story {
	var histories []*history
	for _, p := range r.processes {
		histories = append(histories, p.read(notes))
	}
	ahead := clockErrors(histories)
	for _, host := range slices.Sorted(maps.Keys(ahead)) {
		notes.Add(host, "its clock seems to be off by %v, so its times are corrected", ahead[host].Round(time.Second))
	}
	s := Story{Run: r}
	var all []*event
	for _, h := range histories {
		for _, e := range slices.Concat(h.events, h.open) {
			e.at, all = e.Time.Add(-ahead[h.Host]), append(all, e)
		}
	}
	slices.SortStableFunc(all, byTime)
	s.LastCalls = lastCalls(histories, all, ahead)
	s.sort(all, newBlame(histories), notes)
	return s
}

// lastCalls leaves out a process whose latest record is from a wait that the job got over, as it has made calls since.
func lastCalls(histories []*history, all []*event, ahead map[string]time.Duration) []monitor.Event {
	var since time.Time
	for _, h := range histories {
		if at := h.passed.Add(verdictSpread - ahead[h.Host]); !h.passed.IsZero() && at.After(since) {
			since = at
		}
	}
	if at := slices.IndexFunc(all, (*event).isOpenVerdict); at >= 0 && all[at].at.Add(-verdictSpread).Before(since) {
		since = all[at].at.Add(-verdictSpread)
	}
	calls := []monitor.Event{}
	for _, h := range histories {
		records := slices.SortedFunc(maps.Values(h.communicators), func(a, b monitor.Event) int { return cmp.Compare(a.Communicator.ID, b.Communicator.ID) })
		if slices.ContainsFunc(records, func(e monitor.Event) bool { return !e.AtVerdict || e.Time.Add(-ahead[h.Host]).After(since) }) {
			calls = append(calls, records...)
		}
	}
	return calls
}

func byTime(a, b *event) int { return a.at.Compare(b.at) }

// sort finds the first cause. An error that blames a peer is never one, whatever its time.
func (s *Story) sort(all []*event, blame *blame, notes Notes) {
	for _, e := range all {
		blame.rootOf(e)
	}
	all = slices.Concat(blame.lost, all)
	slices.SortStableFunc(all, byTime)
	named := slices.ContainsFunc(all, func(e *event) bool { return e.isOpenVerdict() && !e.isPartial() })
	at := slices.IndexFunc(all, func(e *event) bool { return e.isTrouble() && blame.rootOf(e) == e && (!named || !e.isPartial()) })
	if at < 0 {
		s.Consequences, s.Others = []*Incident{}, fold(all)
		return
	}
	first := all[at]
	var cause, consequences, others []*event
	for _, e := range all {
		root := blame.rootOf(e)
		s.Stuck = s.Stuck || e.isOpenWait()
		switch {
		case e == first || e.likeness == first.likeness && root == e && !e.ended && e.Kind != KindLost:
			cause = append(cause, e)
		case e.follows(first) || root != e && (root.likeness == first.likeness || root.follows(first)):
			consequences = append(consequences, e)
			if early := first.at.Sub(e.at); early > time.Second && root == first {
				notes.Add(e.Host, "its clock is at least %v behind that of %s, as a consequence is logged before its cause", early.Round(time.Second), first.Host)
			}
		default:
			others = append(others, e)
		}
	}
	s.Cause, s.Consequences, s.Others = fold(cause)[0], fold(consequences), fold(others)
}

// isTrouble is for what failed the job, or held it up to the end.
func (e *event) isTrouble() bool {
	return e.Kind == monitor.KindError || e.Kind == KindLost || e.isOpenWait()
}

func (e *event) isOpenVerdict() bool { return e.Kind == monitor.KindVerdict && !e.ended }

func (e *event) isOpenWait() bool { return e.isOpenVerdict() || e.Waits && !e.ended }

// isPartial is for the verdict of a host that could not see the rank that it waited for.
func (e *event) isPartial() bool {
	return e.Kind == monitor.KindVerdict && e.Cause == monitor.CauseMissing
}

// follows is for what comes after any fault that stops a job: ranks wait, and then they are killed.
func (e *event) follows(cause *event) bool {
	if e.at.Before(cause.at) && !e.isPartial() || e.ended {
		return false
	}
	return e.Kind == KindLost || e.Kind == monitor.KindVerdict || e.Kind == monitor.KindStall || e.Waits ||
		e.Kind == monitor.KindError && cause.Waits && e.peerHost != ""
}

// fold keeps the order of time.
func fold(events []*event) []*Incident {
	type key struct {
		likeness
		ended bool
	}
	incidents, known := []*Incident{}, map[key]*Incident{}
	for _, e := range events {
		k := key{e.likeness, e.ended}
		if known[k] == nil {
			known[k] = &Incident{Time: e.at, Kind: e.Kind, Message: e.Message, Ended: e.ended}
			incidents = append(incidents, known[k])
		}
		known[k].Processes, known[k].Events = append(known[k].Processes, e.Process), known[k].Events+e.count
	}
	return incidents
}
