// Package meter keeps one link's figures: the time in delivery, the bytes and the retransmits,
// both in total and lately. Nothing here has a lock, a clock, a log or I/O.
// Times count from some moment before the first call.
package meter

import (
	"cmp"
	"slices"
	"time"

	"weft/internal/monitor"
)

const (
	// The recent figures come from the last slices. Each lasts sliceLength, or until more is delivered.
	sliceLength             = 500 * time.Millisecond
	leastSlices, mostSlices = 4, 12
	// oldestSlice keeps a link that is no longer used from being judged.
	oldestSlice = time.Minute
	// peakSeconds is the time in delivery over which a peak rate must hold.
	peakSeconds = 0.1
)

// Meter measures a link. The zero value has carried nothing.
type Meter struct {
	total         monitor.Carried
	rates, losses window
}

// Deliver counts more time in delivery, and the bytes that have arrived in it.
func (m *Meter) Deliver(now, busy time.Duration, bytes int) {
	more := monitor.Carried{Bytes: uint64(bytes), Busy: busy.Seconds()}
	m.total = m.total.Plus(more)
	m.rates.add(now, more)
}

// Sent counts packets, of which some were retransmits.
func (m *Meter) Sent(now time.Duration, packets, retransmits int) {
	more := monitor.Carried{Packets: uint64(packets), Retransmits: uint64(retransmits)}
	m.total = m.total.Plus(more)
	m.losses.add(now, more)
}

// Read returns the figures, in a link that has no names yet.
func (m *Meter) Read(now time.Duration) monitor.Link {
	link := monitor.Link{Total: m.total}
	// A peer that was paused in the middle of a message spoils one slice, and leaves the median alone.
	if recent := m.rates.recent(now); recent != nil {
		link.Recent.Bytes, link.RecentSeconds = sum(recent).Bytes, (now - recent[0].began).Seconds()
		slices.SortFunc(recent, func(a, b slice) int { return cmp.Compare(a.Rate(), b.Rate()) })
		if rate := recent[len(recent)/2].Rate(); rate > 0 {
			link.Recent.Busy = float64(link.Recent.Bytes) / rate
		}
		slices.SortFunc(recent, func(a, b slice) int { return cmp.Compare(a.peakRate, b.peakRate) })
		link.PeakRate = recent[len(recent)/2].peakRate
	}
	// Losses are too few for a median, so only the worst slice is left out.
	if recent := m.losses.recent(now); recent != nil {
		slices.SortFunc(recent, func(a, b slice) int { return cmp.Compare(b.Retransmits, a.Retransmits) })
		link.Recent = link.Recent.Plus(sum(recent[1:]))
	}
	return link
}

type slice struct {
	monitor.Carried
	began, ended time.Duration
	peakRate     float64
}

func sum(all []slice) (total monitor.Carried) {
	for _, s := range all {
		total = total.Plus(s.Carried)
	}
	return total
}

type window struct {
	open   slice
	closed [mostSlices]slice // oldest first
	// latest is what has been carried since the peak rate was last looked at.
	latest monitor.Carried
}

func (w *window) add(now time.Duration, more monitor.Carried) {
	if w.open.began == 0 {
		w.open.began = now
	}
	w.open.Carried = w.open.Plus(more)
	if w.latest = w.latest.Plus(more); more.Bytes > 0 && w.latest.Busy >= peakSeconds {
		w.open.peakRate, w.latest = max(w.open.peakRate, w.latest.Rate()), monitor.Carried{}
	}
	if more.Bytes+more.Packets > 0 && now-w.open.began >= sliceLength {
		w.open.ended = now
		copy(w.closed[:], w.closed[1:])
		w.closed[mostSlices-1], w.open = w.open, slice{began: now}
	}
}

// recent returns a copy of the slices, oldest first, or nil if they are too few.
func (w *window) recent(now time.Duration) []slice {
	first := slices.IndexFunc(w.closed[:], func(s slice) bool { return s.ended > 0 && now-s.ended < oldestSlice })
	if first < 0 || mostSlices-first < leastSlices {
		return nil
	}
	return slices.Clone(w.closed[first:])
}
