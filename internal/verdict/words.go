package verdict

// The text of the verdicts from calls.

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/monitor"
)

const (
	// idDigits is enough to find the communicator in NCCL's log.
	idDigits  = 6
	maxListed = 4
)

// words names ranks as the user knows them: by the launcher's number where each process has its own.
type words struct{ byLauncher bool }

func newWords(snapshots []monitor.Snapshot) words {
	holder := map[string]string{}
	for _, s := range snapshots {
		if id, taken := holder[s.Process.Rank]; s.Process.Rank == "" || taken && id != s.Process.ID {
			return words{}
		}
		holder[s.Process.Rank] = s.Process.ID
		for i, c := range s.Communicators {
			if slices.ContainsFunc(s.Communicators[:i], func(other monitor.Communicator) bool { return other.ID == c.ID }) {
				return words{} // the process drives several GPUs
			}
		}
	}
	return words{byLauncher: true}
}

func (w words) verdict(e *end) monitor.Verdict {
	q := behind(e.nodes...)
	v := monitor.Verdict{Waiting: q.count, Seconds: q.seconds, Chain: q.way, Call: w.callIn(e.call, e.comm)}
	if len(e.ranks) > 0 {
		v.Process = e.ranks[0].node.process
	}
	switch {
	case e.round != nil:
		v.Cause, v.Summary = w.cycle(e.round)
		return v
	case e.reason == differs:
		v.Cause, v.Summary = monitor.CauseMismatch, w.mismatch(e.pending)
	case e.reason == outOfOrder:
		v.Cause = monitor.CauseOrder
		v.Summary = fmt.Sprintf("The ranks used two communicators in different orders, %s ago: %s called %s before %s, and %s called them the other way round.",
			monitor.Span(e.seconds), w.few(e.agreeing), v.Call, w.callIn(e.other, e.otherComm), w.ranks(e.culprits))
	case e.reason == unexplained:
		v.Cause, v.Summary = w.unexplained(e.pending)
	default:
		v.Cause, v.Summary = w.heldUp(e)
	}
	if more := q.count - len(e.waiters); more > 0 {
		v.Summary += fmt.Sprintf(" %s in other calls behind that.", Counted(more, "more rank waits", "more ranks wait"))
	}
	if unknown := e.comm.unknownRanks(); unknown != "" && !e.call.IsExchange() {
		v.Summary += " " + unknown
	}
	return v
}

func (w words) heldUp(e *end) (monitor.Cause, string) {
	first, count := e.ranks[0], len(e.ranks)
	is, has := plural(count, "is", "are"), plural(count, "has", "have")
	cause, missed := causeOf(first.state), "called it"
	if e.call.IsExchange() {
		missed = "called the matching " + e.other.Op
	}
	var fact string
	switch {
	case first.state == monitor.Stopped:
		fact = is + " stopped, by a signal or a debugger."
	case first.state == monitor.Silent:
		fact = fmt.Sprintf("cannot be reached, so %s state is unknown.", plural(count, "its", "their"))
	case first.state == monitor.Exited:
		fact = fmt.Sprintf("%s exited and %s not %s.", has, has, missed) + w.lastCall(e)
	case first.state == monitor.Died:
		fact = has + " died."
	case first.Closed:
		fact = fmt.Sprintf("%s closed the communicator and %s not %s.", has, has, missed) + w.lastCall(e)
	case e.reason == notBegun:
		cause, fact = monitor.CauseGPU, fmt.Sprintf("called it %s ago, but whose %s not begun it.", monitor.Span(first.ageOf(e.call.Number)), plural(count, "GPU has", "GPUs have"))
	case first.Entered != nil:
		cause, fact = monitor.CauseUnfinished, is+" still connecting."
	case first.HidesEntry:
		fact = fmt.Sprintf("%s not %s or %s still connecting; this NCCL does not show which.", has, missed, is) + w.lastCall(e)
	default:
		fact = fmt.Sprintf("%s not %s.", has, missed) + w.lastCall(e)
	}
	if e.reason == lost && !slices.ContainsFunc(e.waiters, func(m *member) bool { return m.unfinishedFor() > 0 }) {
		return cause, fmt.Sprintf("%s made no call for %s since %s, and %s %s", w.subject(e.waiters), monitor.Span(e.seconds), w.callIn(e.call, e.comm), w.ranks(e.ranks), fact)
	}
	if e.call.Op == monitor.OpSend && e.comm.isAtRest() { // a small send fits NCCL's buffer
		return cause, fmt.Sprintf("%s called %s %s ago, and %s %s", w.few(e.waiters), w.callIn(e.call, e.comm), monitor.Span(e.seconds), w.ranks(e.ranks), fact)
	}
	return cause, fmt.Sprintf("%s for %s, which %s", w.waiting(e.pending), w.ranks(e.ranks), fact)
}

func (w words) lastCall(e *end) string {
	m, whose := e.ranks[0], "Its last call"
	if len(e.ranks) > 1 {
		whose = "The last call of rank " + w.number(m)
	}
	if m.lastIn == "" {
		return plural(len(e.ranks), " It has made no call.", "")
	}
	call := w.call(m.last, e.comm)
	if m.lastIn != e.comm.ID {
		call = fmt.Sprintf("%s (communicator %s)", w.call(m.last, nil), ShortID(m.lastIn))
	}
	return fmt.Sprintf(" %s was %s, %s ago.", whose, call, monitor.Span(m.last.Age))
}

func (w words) mismatch(p *pending) string {
	if p.other.Op == "" {
		return fmt.Sprintf("The ranks have made different calls, at or before %s, %s ago: those of %s differ from those of %s.",
			w.callIn(p.call, p.comm), monitor.Span(p.seconds), w.ranks(p.culprits), w.few(p.agreeing))
	}
	if p.call.IsExchange() {
		return fmt.Sprintf("A send and its receive differ (communicator %s), %s ago: %s sends %s, and %s receives %s.",
			ShortID(p.comm.ID), monitor.Span(p.seconds), w.ranks(p.waiters[:1]), elements(p.call), w.ranks(p.culprits), elements(p.other))
	}
	describe := func(call monitor.Call) string {
		if p.call.Op == p.other.Op && p.call.Peer != p.other.Peer {
			return fmt.Sprintf("%s of %s with root %d", call.Op, elements(call), call.Peer)
		}
		return call.Op + " of " + elements(call)
	}
	alike := slices.DeleteFunc(slices.Clone(p.culprits), func(m *member) bool {
		call := m.collective(p.call.Number)
		return call.Op != "" && signatureOf(call) != signatureOf(p.other)
	})
	text := fmt.Sprintf("The ranks made different calls as #%d (communicator %s), %s ago: %s called %s, and %s called %s.",
		p.call.Number, ShortID(p.comm.ID), monitor.Span(p.seconds), w.few(p.agreeing), describe(p.call), w.ranks(alike), describe(p.other))
	if rest := len(p.culprits) - len(alike); rest > 0 {
		text += fmt.Sprintf(" %d more made yet other calls.", rest)
	}
	if p.hasEnded {
		text += " The call has ended, and its result may be wrong."
	}
	return text
}

func (w words) cycle(round []*pending) (monitor.Cause, string) {
	cause, text := monitor.CauseCycle, "The ranks wait for each other: "
	if slices.ContainsFunc(round, func(p *pending) bool { return p.comm != round[0].comm }) {
		cause, text = monitor.CauseOrder, "The ranks use communicators in different orders: "
	}
	text += fmt.Sprintf("%s for %s", w.waiting(round[0]), w.ranks(round[0].culprits))
	for i, p := range round[1:] {
		if i == maxListed {
			return cause, fmt.Sprintf("%s, and so on through %d calls.", text, len(round))
		}
		text += fmt.Sprintf(", which %s in %s for %s", plural(len(round[i].culprits), "waits", "wait"), w.callIn(p.call, p.comm), w.few(p.culprits))
	}
	return cause, text + "."
}

func (w words) unexplained(p *pending) (monitor.Cause, string) {
	switch text := w.waiting(p); {
	case p.call.IsExchange() && p.call.Peer < 0:
		text += ". NCCL is still connecting, and does not name the peer before that is done."
		if others := p.comm.where(func(m *member) bool { return m.Entered == nil }); len(others) > 0 {
			text += fmt.Sprintf(" Only %s %s not connecting.", w.ranks(others), plural(len(others), "is", "are"))
		}
		return monitor.CauseUnfinished, text
	case p.call.IsExchange() && p.comm.member(p.call.Peer) == nil:
		return monitor.CauseMissing, fmt.Sprintf("%s. Rank %d of the communicator is unknown, as it cannot be reached from here.", text, p.call.Peer)
	case !p.call.IsExchange() && len(p.comm.members) < p.comm.Size:
		return monitor.CauseMissing, text + ", which every rank that can be reached has called."
	case !p.comm.isComplete():
		return monitor.CauseUnfinished, text + ". NCCL hides some of its calls, as it does in CUDA graphs, so the ranks cannot be compared."
	case slices.ContainsFunc(p.waiters, func(m *member) bool { return m.Entered != nil }):
		return monitor.CauseUnfinished, text + ". No rank is missing, and NCCL is still connecting them."
	case p.call.GPU != "":
		return monitor.CauseUnfinished, text + ". No rank is missing, and no GPU is behind the others."
	default:
		return monitor.CauseUnfinished, text + ". No rank is missing, so a GPU has not begun it or a link does not deliver. " + config.EnvTiming + "=all tells which."
	}
}

func (w words) waiting(p *pending) string {
	return fmt.Sprintf("%s waited %s in %s", w.subject(p.waiters), monitor.Span(p.seconds), w.callIn(p.call, p.comm))
}

func (w words) subject(waiters []*member) string {
	return w.few(waiters) + plural(len(waiters), " has", " have")
}

func haveWaited(count int, seconds float64) string {
	return fmt.Sprintf("%s waited %s", Counted(count, "rank has", "ranks have"), monitor.Span(seconds))
}

// few names one rank, and only counts more.
func (w words) few(members []*member) string {
	if len(members) == 1 {
		return w.ranks(members)
	}
	return fmt.Sprint(len(members), " ranks")
}

func (w words) ranks(members []*member) string {
	if p := members[0].node.process; len(members) == 1 {
		return fmt.Sprintf("rank %s (%s, pid %d)", w.number(members[0]), p.Host, p.PID)
	}
	var numbers []int
	var hosts []string
	for _, m := range members {
		number, _ := strconv.Atoi(w.number(m))
		numbers, hosts = append(numbers, number), append(hosts, m.node.process.Host)
	}
	slices.Sort(hosts)
	return fmt.Sprintf("ranks %s (%s)", Ranges(numbers), list(slices.Compact(hosts)))
}

func (w words) number(m *member) string {
	if w.byLauncher {
		return m.node.process.Rank
	}
	return strconv.Itoa(m.Rank)
}

// call takes a nil communicator for one whose ranks are not at hand.
func (w words) call(call monitor.Call, c *communicator) string {
	switch {
	case call.IsExchange() && call.Peer >= 0:
		peer := fmt.Sprintf("rank %d of the communicator", call.Peer)
		if c != nil && c.member(call.Peer) != nil {
			peer = "rank " + w.number(c.member(call.Peer))
		}
		return call.Op + map[string]string{monitor.OpSend: " to ", monitor.OpReceive: " from "}[call.Op] + peer
	case call.Op == "":
		return fmt.Sprintf("call #%d", call.Number)
	case call.Number == 0, call.IsExchange():
		return call.Op
	}
	return fmt.Sprintf("%s #%d", call.Op, call.Number)
}

func (w words) callIn(call monitor.Call, c *communicator) string {
	if c.Name != "" {
		return fmt.Sprintf("%s (communicator %s %q)", w.call(call, c), ShortID(c.ID), c.Name)
	}
	return fmt.Sprintf("%s (communicator %s)", w.call(call, c), ShortID(c.ID))
}

func (c *communicator) unknownRanks() string {
	var gaps []string
	next := 0
	for _, m := range append(slices.Clone(c.members), &member{Communicator: &monitor.Communicator{Rank: c.Size}}) {
		if m.Rank > next {
			gaps = append(gaps, run(next, m.Rank-1))
		}
		next = m.Rank + 1
	}
	switch c.Size - len(c.members) {
	case 0:
		return ""
	case 1:
		return fmt.Sprintf("Rank %s of the communicator is unknown.", gaps[0])
	}
	return fmt.Sprintf("Ranks %s of the communicator are unknown.", list(gaps))
}

// Ranges lists ranks as verdicts do, such as "0-36, 38-63". A long list is cut.
func Ranges(ranks []int) string { return list(runs(slices.Sorted(slices.Values(ranks)))) }

func runs(sorted []int) (found []string) {
	for first := 0; first < len(sorted); {
		last := first
		for last+1 < len(sorted) && sorted[last+1] <= sorted[last]+1 {
			last++
		}
		found, first = append(found, run(sorted[first], sorted[last])), last+1
	}
	return found
}

func run(first, last int) string {
	if first == last {
		return strconv.Itoa(first)
	}
	return fmt.Sprintf("%d-%d", first, last)
}

func list(names []string) string {
	if len(names) > maxListed {
		return strings.Join(names[:maxListed], ", ") + " and more"
	}
	return strings.Join(names, ", ")
}

func elements(call monitor.Call) string { return fmt.Sprint(call.Count, " ", call.Type) }

// ShortID is a communicator's id as verdicts give it.
func ShortID(id string) string {
	digits := []rune(strings.TrimPrefix(id, "0x"))
	return string(digits[:min(len(digits), idDigits)])
}

// Counted puts a number before the words that suit it.
func Counted(count int, one, many string) string {
	return fmt.Sprint(count, " ", plural(count, one, many))
}

func plural(count int, one, many string) string {
	if count == 1 {
		return one
	}
	return many
}
