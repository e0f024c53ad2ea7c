package judge

// What one trial showed, beside the trials of NICs like its own.

import (
	"cmp"
	"slices"
)

const (
	// slowShare is the part of its peers' rate below which a stream is slow.
	slowShare = 0.7
	// ratedShare is the same for the rated speed, which headers and the host's bus keep a NIC from reaching.
	ratedShare = 0.6
	// socketMbps is the most that one connection over sockets is expected to carry.
	socketMbps = 20_000

	// A link is lossy from someLoss if its peers lose far less, and from heavyLoss whatever they lose.
	someLoss, heavyLoss = 0.005, 0.02
	lossOverPeers       = 4
	// One direction alone is a smaller sample.
	fewestResent, fewestResentOneWay = 2, 4
	// An RDMA NIC counts once for all the packets that one loss makes it send again.
	rdmaLossWeight = 10
)

// class is the trials that should fare alike.
type class struct {
	rail          int // negative where rails are taken together
	mbps          int
	rdma, virtual bool
}

func (c *Check) classOf(p Pair) class {
	a, b := c.nics[p.A], c.nics[p.B]
	rail := a.Rail
	if c.crosses(p) || !c.hasThirdHost(p.A) {
		rail = -1
	}
	return class{rail, min(a.Mbps, b.Mbps), a.RDMA, a.Virtual || b.Virtual}
}

// Norm is how the healthy among like links fare. It holds while a few in a hundred are healthy.
type Norm struct {
	Gbps, LossRate float64
	// belowRating says that this rate is far from the rated speed, and linkLimited that the links set it, and not the hosts.
	isRated, belowRating, linkLimited bool
}

// isProof is false where the hosts held all links back, and no rated speed says that they were fast enough even so.
func (n Norm) isProof() bool { return n.linkLimited || n.isRated && !n.belowRating }

func (c *Check) norms() map[class]Norm {
	streams := map[class][]Stream{}
	for _, t := range c.trials {
		for _, s := range t.Streams {
			if s.Gbps > 0 {
				streams[c.classOf(t.Pair)] = append(streams[c.classOf(t.Pair)], s)
			}
		}
	}
	norms := map[class]Norm{}
	for key, all := range streams {
		slices.SortFunc(all, func(a, b Stream) int { return cmp.Compare(a.LossRate(), b.LossRate()) })
		norm := Norm{LossRate: all[(len(all)-1)/4].LossRate()}
		slices.SortFunc(all, func(a, b Stream) int { return cmp.Compare(b.Gbps, a.Gbps) })
		norm.Gbps = all[len(all)/50].Gbps
		if !key.virtual && key.mbps > 0 {
			norm.Gbps = min(norm.Gbps, float64(key.mbps)/1000)
		}
		best := slices.DeleteFunc(all, func(s Stream) bool { return s.Gbps < slowShare*norm.Gbps })
		count := len(best)
		norm.linkLimited = 2*len(slices.DeleteFunc(best, func(s Stream) bool { return s.ShortOfCPU })) >= count
		norm.isRated, norm.belowRating = c.dueMbps(key) > 0, norm.Gbps*1000 < ratedShare*float64(c.dueMbps(key))
		norms[key] = norm
	}
	return norms
}

// dueMbps takes a virtual interface at its word only where there is no other link to compare with.
func (c *Check) dueMbps(key class) int {
	switch {
	case key.virtual && (key.rdma || len(c.nics) > 2):
		return 0
	case key.rdma:
		return key.mbps
	}
	return min(key.mbps, socketMbps)
}

func (c *Check) grade(t Trial, norm Norm) Outcome {
	either := func(holds func(Stream) bool) bool { return holds(t.Streams[0]) || holds(t.Streams[1]) }
	isSlow := func(s Stream) bool { return s.Gbps < slowShare*norm.Gbps }
	switch harm := t.harm(norm, c.nics[t.A].RDMA); {
	case t.Trace:
		return Untried
	case t.Failure == Untried || t.Failure == Corrupt:
		return t.Failure
	case either(Stream.isDetour):
		return Detour
	case harm != "":
		return harm
	case either(func(s Stream) bool { return isSlow(s) && !s.ShortOfCPU }):
		return Slow
	case either(isSlow):
		return Unsure
	}
	return Good
}

// harm is the loss or the failure of a trial, whichever NICs carried it.
func (t Trial) harm(norm Norm, rdma bool) Outcome {
	if isLossy(t, norm, rdma) {
		return Lossy
	}
	return t.Failure
}

// isLossy also explains a trial over sockets that has failed. An RDMA NIC counts its last tries on a dead link too.
func isLossy(t Trial, norm Norm, rdma bool) bool {
	weight := 1.0
	if rdma && t.Failure != "" {
		return false
	} else if rdma {
		weight = rdmaLossWeight
	}
	loses := func(s Stream, fewest uint64) bool {
		weighted := weight * s.LossRate()
		return s.Resent >= fewest && s.Packets > 0 &&
			(weighted >= heavyLoss || weighted >= someLoss && s.LossRate() >= lossOverPeers*norm.LossRate)
	}
	out, in := t.Streams[0], t.Streams[1]
	both := Stream{Packets: out.Packets + in.Packets, Resent: out.Resent + in.Resent}
	return loses(both, fewestResent) || loses(out, fewestResentOneWay) || loses(in, fewestResentOneWay)
}

// Shortfall is links that are alike, and all far below their rated speed.
type Shortfall struct {
	NICs []int // one end of each trial
	Gbps float64
	Mbps int
}

func (c *Check) shortfalls(norms map[class]Norm) (found []Shortfall) {
	nics := map[class][]int{}
	for _, t := range c.trials {
		if key := c.classOf(t.Pair); !c.crosses(t.Pair) {
			nics[key] = append(nics[key], t.A)
		}
	}
	for key, norm := range norms {
		if norm.belowRating && norm.linkLimited && len(nics[key]) > 0 {
			found = append(found, Shortfall{nics[key], norm.Gbps, key.mbps})
		}
	}
	slices.SortFunc(found, func(a, b Shortfall) int { return cmp.Or(slices.Compare(a.NICs, b.NICs), cmp.Compare(a.Mbps, b.Mbps)) })
	return found
}
