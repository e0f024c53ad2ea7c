package slow

import (
	"cmp"
	"maps"
	"slices"

	"weft/internal/host/counters"
	"weft/internal/monitor"
)

// End is a NIC: one rail of one host.
type End struct {
	Host string `json:"host"`
	Rail string `json:"rail"`
}

func (e End) String() string { return e.Host + " " + e.Rail }

func (e End) compare(other End) int {
	return cmp.Or(cmp.Compare(e.Host, other.Host), cmp.Compare(e.Rail, other.Rail))
}

// Link is one direction between two NICs, as all processes at both ends have lately seen it.
type Link struct {
	From End `json:"from"`
	To   End `json:"to"`
	// Busy is the fraction of the time that was spent in delivery, and Rate the bytes a second in that time.
	Busy float64 `json:"busy"`
	Rate float64 `json:"rate"`
	// Loss is the fraction of packets that were sent again. On RDMA it is the whole port's.
	Loss float64 `json:"loss"`
}

type link struct {
	Link
	from, to *nic
	load     float64 // bytes a second, idle time included
	peakLoad float64 // what that would be at the peak rate
	sent     monitor.Carried
}

type nic struct {
	End
	out, in []*link
	rating  float64 // in bytes a second, or zero
	recent  counters.Counts
}

// network is the links between hosts that have lately carried traffic.
type network struct{ links []*link }

func networkOf(snapshots []monitor.Snapshot) network {
	nics, links := map[End]*nic{}, map[[2]End]*link{}
	nicAt := func(end End) *nic {
		if nics[end] == nil {
			nics[end] = &nic{End: end}
		}
		return nics[end]
	}
	for i := range snapshots {
		s := &snapshots[i]
		for _, rail := range s.Rails {
			nicAt(End{s.Process.Host, rail.Name}).add(rail)
		}
		for _, seen := range s.Links {
			// Within a host, the bytes may never reach a cable.
			if seen.Recent == (monitor.Carried{}) || seen.PeerHost == s.Process.Host {
				continue
			}
			from, to := End{s.Process.Host, seen.Rail}, End{seen.PeerHost, seen.PeerRail}
			if seen.Inbound {
				from, to = to, from
			}
			key := [...]End{from, to}
			if links[key] == nil {
				links[key] = &link{Link: Link{From: from, To: to}, from: nicAt(from), to: nicAt(to)}
			}
			links[key].add(seen)
		}
	}
	n := network{slices.SortedFunc(maps.Values(links), func(a, b *link) int { return cmp.Or(a.From.compare(b.From), a.To.compare(b.To)) })}
	for _, l := range n.links {
		l.finish()
	}
	return n
}

// add keeps the longest of the processes' views of the same counters.
func (n *nic) add(rail monitor.Rail) {
	n.rating = max(n.rating, float64(rail.SpeedMbps)*1e6/8)
	if seen := rail.NIC.Recent; cmp.Or(cmp.Compare(seen.TotalErrors(), n.recent.TotalErrors()), cmp.Compare(seen.Packets, n.recent.Packets)) > 0 {
		n.recent = seen
	}
}

// add takes processes that share a link to use it at the same time, as the ranks of a collective do.
func (l *link) add(seen monitor.Link) {
	l.sent = l.sent.Plus(seen.Recent)
	if seen.RecentSeconds > 0 && seen.Recent.Rate() > 0 {
		load := float64(seen.Recent.Bytes) / seen.RecentSeconds
		l.load, l.peakLoad = l.load+load, l.peakLoad+load*max(seen.PeakRate/seen.Recent.Rate(), 1)
		l.Busy = max(l.Busy, seen.Recent.Busy/seen.RecentSeconds)
	}
}

func (l *link) finish() {
	l.from.out, l.to.in = append(l.from.out, l), append(l.to.in, l)
	if l.Busy > 0 {
		l.Rate = l.withinRating(l.load / l.Busy)
		l.Busy = min(l.Busy, 1)
	}
	if l.sent.Packets == 0 {
		l.sent.Packets, l.sent.Retransmits = l.from.recent.Packets, l.from.recent.Retransmits
	}
	l.Loss = min(float64(l.sent.Retransmits)/float64(max(l.sent.Packets, 1)), 1)
}

func (l *link) peakRate() float64 { return l.withinRating(l.Rate * l.peakLoad / l.load) }

// withinRating bounds a rate that buffers have flattered.
func (l *link) withinRating(rate float64) float64 {
	return min(rate, cmp.Or(l.from.rating, rate), cmp.Or(l.to.rating, rate))
}

// sharedRate is the most that either of the link's NICs can have moved while the link was busy. A link that
// only shares a NIC with others, as in a tree or an all-to-all, has a low rate and a high shared rate.
func (l *link) sharedRate() (rate float64) {
	for _, sharers := range [...][]*link{l.from.out, l.to.in} {
		var sum float64
		for _, other := range sharers {
			sum += other.load / max(l.Busy, other.Busy)
		}
		rate = max(rate, sum)
	}
	return l.withinRating(rate)
}

func (n network) list() (links []Link) {
	for _, l := range n.links {
		links = append(links, l.Link)
	}
	slices.SortStableFunc(links, func(a, b Link) int { return cmp.Or(cmp.Compare(b.Busy, a.Busy), cmp.Compare(b.Loss, a.Loss)) })
	return links
}
