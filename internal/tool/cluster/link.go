package cluster

import (
	"cmp"
	"time"

	"weft/internal/log"
	"weft/internal/tool/bench"
	"weft/internal/tool/cluster/judge"
)

// These bound what a peer may claim.
const (
	maxGbps     = 1e5
	maxCounters = 32
)

// link is a trial, with what the judge has no use for.
type link struct {
	judge.Trial
	round   int
	latency time.Duration
	err     string
	// errors has what the error counters gained, at A and at B.
	errors [2]map[string]uint64
}

// newLink joins the two ends' views.
func newLink(p judge.Pair, round int, ends [2]answer) link {
	l := link{Trial: judge.Trial{Pair: p}, round: round}
	if l.err = cmp.Or(ends[0].Error, ends[1].Error); l.err != "" {
		l.Failure = judge.Untried
		return l
	}
	a, b := ends[0].Result, ends[1].Result
	l.Streams = [2]judge.Stream{newStream(a.Out, b.In), newStream(b.Out, a.In)}
	l.latency = max(a.Latency, 0)
	for rank, end := range ends {
		l.errors[rank] = map[string]uint64{}
		for _, name := range sortedKeys(end.Result.Errors)[:min(len(end.Result.Errors), maxCounters)] {
			l.errors[rank][log.Excerpt(name, maxName)] = end.Result.Errors[name]
		}
	}
	// The end that only ran out of patience knows less.
	if b.WrongData || a.Stalled && b.Error != "" {
		a, b = b, a
	}
	switch l.err = log.Excerpt(cmp.Or(a.Error, b.Error), maxText); {
	case l.err == "":
	case a.WrongData:
		l.Failure = judge.Corrupt
	case a.In.Began && b.Out.Began && !a.In.Moved, b.In.Began && a.Out.Began && !b.In.Moved:
		l.Failure = judge.LargeFail
	default:
		l.Failure = judge.Dead
	}
	return l
}

func newStream(out, in bench.Half) judge.Stream {
	s := judge.Stream{
		Packets: out.Packets, Resent: out.Resent, ShortOfCPU: (out.Busy || in.Busy) && !out.Backlogged,
		LeftBy: log.Excerpt(out.Carrier, maxName), ArrivedAt: log.Excerpt(in.Carrier, maxName), Heard: in.Moved,
	}
	if s.LeftBy == "" && s.ArrivedAt == "" {
		s.Gbps = min(max(out.Gbps, 0), maxGbps)
	}
	return s
}
