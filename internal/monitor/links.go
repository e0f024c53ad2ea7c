package monitor

import (
	"maps"

	"weft/internal/host/counters"
	"weft/internal/log"
)

// Link is one direction between a rail of this process and a rail of another host. The end that
// knows when both are ready times the large messages: on tcp the receiver, and otherwise the sender.
type Link struct {
	Rail     string `json:"rail"`
	PeerHost string `json:"peerHost"`
	PeerRail string `json:"peerRail"`
	Inbound  bool   `json:"inbound,omitempty"`

	// Total counts from the start of the process.
	Total Carried `json:"total,omitzero"`
	// Recent covers the last RecentSeconds, less any one-off pause or burst of losses. Its figures
	// are zero until there are a few seconds of them.
	Recent        Carried `json:"recent,omitzero"`
	RecentSeconds float64 `json:"recentSeconds,omitempty"`
	// PeakRate is the bytes a second that the link has lately reached time and again, for a tenth of a second.
	PeakRate float64 `json:"peakRate,omitempty"`
}

// Carried says how a link has fared.
type Carried struct {
	// Bytes were timed, and for Busy seconds some of them were in delivery. A wait for a late peer is no part of that.
	Bytes uint64  `json:"bytes,omitempty"`
	Busy  float64 `json:"busy,omitempty"`
	// Packets were sent by the link's TCP sockets, and Retransmits of them were repeats. Only the sender counts these.
	Packets     uint64 `json:"packets,omitempty"`
	Retransmits uint64 `json:"retransmits,omitempty"`
}

// Rate is the rate while busy, in bytes a second, or zero if nothing was timed.
func (c Carried) Rate() float64 {
	if c.Busy <= 0 {
		return 0
	}
	return float64(c.Bytes) / c.Busy
}

// Plus returns the sum.
func (c Carried) Plus(more Carried) Carried {
	return Carried{c.Bytes + more.Bytes, c.Busy + more.Busy, c.Packets + more.Packets, c.Retransmits + more.Retransmits}
}

// NIC has the counters of a rail's NIC, which all processes of the host share.
type NIC struct {
	Total counters.Counts `json:"total,omitzero"`
	// Recent is what was added since an earlier snapshot, of 10 s ago or more if there is one.
	Recent counters.Counts `json:"recent,omitzero"`
}

func (l *Link) clean() {
	cleanNames(&l.Rail, &l.PeerHost, &l.PeerRail)
	// Less would make a rate infinite.
	const leastSeconds = 1e-9
	for _, seconds := range [...]*float64{&l.Total.Busy, &l.Recent.Busy, &l.RecentSeconds} {
		if *seconds = cleanSeconds(*seconds); *seconds < leastSeconds {
			*seconds = 0
		}
	}
}

func (n *NIC) clean() {
	for _, errors := range [...]map[string]uint64{n.Total.Errors, n.Recent.Errors} {
		maps.DeleteFunc(errors, func(name string, _ uint64) bool { return log.Excerpt(name, maxName) != name })
	}
}
