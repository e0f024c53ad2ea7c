package story

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// maxEvents bounds the unlike events that are kept of one process, apart from its errors and verdicts.
const maxEvents = 64

// history is what one process logged. Events that are alike are kept once.
type history struct {
	*process
	events        []*event
	alike         map[likeness]*event
	firstError    *event
	communicators map[string]monitor.Event
	// atVerdicts says when it heard of a verdict, by the collective that it had last called.
	atVerdicts map[string]time.Time
	// open are the waits that have not ended.
	open []*event
	// passed is the time of the latest verdict whose wait has ended.
	passed time.Time
}

// event stands for one or more events of a process.
type event struct {
	monitor.Event
	likeness
	by    *history
	count int
	// at is the time by the clock that most hosts have.
	at time.Time
	// peerHost and detail are the parts of a connection's message.
	peerHost, detail string
	ended            bool
}

// likeness is equal for events that differ only in names and figures.
type likeness struct {
	kind, pattern string
	culprit       wire.Process
}

// A connection's message starts with its host, its device, an arrow, and the peer with its address.
var connection = regexp.MustCompile(`^\S+ \S+ (?:->|<-) (\S+) \([^)]*\): `)

func (p *process) read(notes Notes) *history {
	h := &history{process: p, alike: map[likeness]*event{}, communicators: map[string]monitor.Event{}, atVerdicts: map[string]time.Time{}}
	var all []monitor.Event
	for _, path := range p.files {
		file, err := p.reopen(path)
		if err != nil {
			notes.Add(path, "skipped: %v", err)
			continue
		}
		if damaged := readEvents(file, func(e monitor.Event) bool { all = append(all, e); return true }); damaged > 0 {
			notes.Add(path, "skipped lines that are cut off or damaged: %d", damaged)
		}
		file.Close()
	}
	// Uptime goes on when the clock is set back.
	slices.SortStableFunc(all, func(a, b monitor.Event) int {
		return cmp.Or(cmp.Compare(a.Uptime, b.Uptime), cmp.Compare(a.Number, b.Number), a.Time.Compare(b.Time))
	})
	if len(all) > 0 && slices.MinFunc(all, func(a, b monitor.Event) int { return cmp.Compare(a.Number, b.Number) }).Number > 1 {
		notes.Add(p.files[0], "the first events of this process are gone, so the first cause may be too")
	}
	for _, e := range all {
		if e.Kind == monitor.KindDropped {
			notes.Add(p.files[0], "events are missing: %s", e.Message)
		} else {
			h.add(e)
		}
	}
	return h
}

// reopen makes sure that the owner of a shared folder has put nothing else in a file's place since the search.
func (p *process) reopen(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || ownerOf(info) != p.owner {
		return nil, errors.Join(errors.New("it has been replaced"), err, file.Close())
	}
	return file, nil
}

func (h *history) add(logged monitor.Event) {
	e := &event{Event: logged, by: h, at: logged.Time, detail: logged.Message}
	if parts := connection.FindStringSubmatch(e.Message); parts != nil {
		e.peerHost, e.detail = parts[1], e.Message[len(parts[0]):]
	}
	switch e.Kind {
	case monitor.KindCalls:
		if e.Communicator != nil {
			h.addCalls(logged)
		}
		return
	case monitor.KindResumed:
		h.end(func(open *event) bool { return open.Kind == monitor.KindVerdict })
		return
	case monitor.KindRecovery, monitor.KindFailover:
		h.end(func(open *event) bool { return open.Waits && open.peerHost == e.peerHost && !e.Waits })
	case monitor.KindError:
		// A route also fails when the process at its end does.
		if e.PeerState == monitor.PeerEnded {
			h.open = slices.DeleteFunc(h.open, func(open *event) bool { return open.Waits && open.peerHost == e.peerHost })
		}
	}
	if e.Kind != monitor.KindError { // both ends of a route tell the same
		e.detail = strings.Replace(e.detail, "the peer reports: ", "", 1)
	}
	e.likeness = likeness{e.Kind, pattern(e.detail, e.Host, e.peerHost), e.Culprit}
	if e.Kind == monitor.KindVerdict && e.Culprit != (wire.Process{}) {
		e.pattern = string(e.Cause) // each host may word it by its own view
	}
	if e.Kind == monitor.KindVerdict || e.Waits {
		// A wait is folded only once it has ended, as the last one may be the job's end.
		if !slices.ContainsFunc(h.open, func(open *event) bool { return open.likeness == e.likeness && open.peerHost == e.peerHost }) && len(h.open) < maxEvents {
			e.count, h.open = 1, append(h.open, e)
		}
		return
	}
	if h.keep(e); e.Kind == monitor.KindError && h.firstError == nil {
		h.firstError = e
	}
}

func (h *history) addCalls(e monitor.Event) {
	h.communicators[e.Communicator.ID] = e
	if last := e.Communicator.LastCall(); e.AtVerdict && last.Number > 0 && !last.IsExchange() && len(h.atVerdicts) < maxEvents {
		collective := fmt.Sprint(e.Communicator.ID, " ", last.Number)
		h.atVerdicts[collective] = cmp.Or(h.atVerdicts[collective], e.Time)
	}
}

func (h *history) keep(e *event) {
	if first := h.alike[e.likeness]; first != nil {
		first.count++
	} else if len(h.events) < maxEvents || e.Kind == monitor.KindError && h.firstError == nil {
		e.count, h.alike[e.likeness], h.events = 1, e, append(h.events, e)
	}
}

func (h *history) end(is func(*event) bool) {
	h.open = slices.DeleteFunc(h.open, func(e *event) bool {
		if e.ended = is(e); e.ended {
			h.keep(e)
		}
		if e.ended && e.Kind == monitor.KindVerdict {
			h.passed = e.Time
		}
		return e.ended
	})
}

// pattern leaves out the hosts, and every word with a digit.
func pattern(text string, hosts ...string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(" ,:()", r) })
	return strings.Join(slices.DeleteFunc(words, func(word string) bool {
		return strings.ContainsFunc(word, unicode.IsDigit) || slices.Contains(hosts, strings.TrimSuffix(word, "."))
	}), " ")
}
