package judge

import (
	"iter"
	"slices"
)

// Screening returns the rounds that try every NIC, and their number. A host is in one pair of a round at most.
// There are up to two rounds for each rail, however many hosts there are.
//
// With allPairs, each NIC meets every other of its rail, and each of a partner host's other rails.
func (c *Check) Screening(allPairs bool) (rounds iter.Seq[[]Pair], count int) {
	var planned [][]Pair
	var cables []Pair
	for _, rail := range c.rails {
		switch {
		case len(rail) == 2 && c.nics[rail[0]].Direct:
			cables = append(cables, Pair{A: rail[0], B: rail[1]})
		case len(rail) == 1 && !allPairs:
			planned = append(planned, c.lonePair(rail[0]))
		case allPairs:
			planned = append(planned, everyPair(rail)...)
		default:
			planned = append(planned, chain(rail)...)
		}
	}
	planned = append(planned, c.pack(cables)...)
	if allPairs {
		planned = append(planned, c.acrossRails()...)
	}
	planned = slices.DeleteFunc(planned, func(round []Pair) bool { return len(round) == 0 })
	return func(yield func([]Pair) bool) {
		for _, round := range planned {
			if !yield(c.begin(slices.DeleteFunc(round, func(p Pair) bool { return c.withdrawn[p.A] || c.withdrawn[p.B] }))) {
				return
			}
		}
	}, len(planned)
}

// chain joins all members in two rounds. The first pairs distant ones, which are likely to be on different switches,
// and the second neighbours.
func chain(members []int) [][]Pair {
	var order []int
	half := len(members) / 2
	for i := range half {
		order = append(order, members[i+i%2*half], members[i+(1-i%2)*half])
	}
	if len(members)%2 == 1 {
		order = append(order, members[len(members)-1])
	} else if len(members) > 2 {
		order = append(order, order[0])
	}
	rounds := make([][]Pair, 2)
	for i := 1; i < len(order); i++ {
		rounds[(i-1)%2] = append(rounds[(i-1)%2], Pair{A: order[i-1], B: order[i]}.ordered())
	}
	return rounds
}

// pack puts each pair in the first round in which both its hosts are free.
func (c *Check) pack(pairs []Pair) (rounds [][]Pair) {
	for len(pairs) > 0 {
		r := round{assessment: &assessment{Check: c}, busy: map[int]bool{}, planned: make([]int, len(c.rails))}
		pairs = slices.DeleteFunc(pairs, func(p Pair) bool { return c.withdrawn[p.A] || c.withdrawn[p.B] || r.add(p) })
		rounds = append(rounds, r.pairs)
	}
	return rounds
}

// everyPair is a round-robin tournament.
func everyPair(members []int) (rounds [][]Pair) {
	circle := len(members) - 1 + len(members)%2
	for turn := range circle {
		var round []Pair
		if circle < len(members) {
			round = append(round, Pair{A: members[turn], B: members[circle]})
		}
		for step := 1; step <= circle/2; step++ {
			round = append(round, Pair{A: members[(turn+step)%circle], B: members[(turn+circle-step)%circle]}.ordered())
		}
		rounds = append(rounds, round)
	}
	return rounds
}

// mayMeet is for NICs of different rails.
func mayMeet(a, b NIC) bool { return a.RDMA == b.RDMA && !a.Direct && !b.Direct }

// lonePair finds a partner for a NIC that no other host has.
func (c *Check) lonePair(lone int) []Pair {
	for id, nic := range c.nics {
		if nic.Host != c.nics[lone].Host && mayMeet(nic, c.nics[lone]) {
			return []Pair{{A: lone, B: id}}
		}
	}
	return nil
}

func (c *Check) acrossRails() [][]Pair {
	var hosts []int
	nicsOf := map[int][]int{}
	for id, nic := range c.nics {
		if nicsOf[nic.Host] == nil {
			hosts = append(hosts, nic.Host)
		}
		nicsOf[nic.Host] = append(nicsOf[nic.Host], id)
	}
	partners := chain(hosts)
	// Only an odd host is left over for the second round.
	partners[1] = partners[1][len(partners[1])-min(len(hosts)%2, len(partners[1])):]
	var rounds [][]Pair
	for _, hostPairs := range partners {
		first := len(rounds)
		for _, two := range hostPairs {
			next := first
			for _, a := range nicsOf[two.A] {
				for _, b := range nicsOf[two.B] {
					if p := (Pair{A: a, B: b}); c.crosses(p) && mayMeet(c.nics[a], c.nics[b]) {
						if next == len(rounds) {
							rounds = append(rounds, nil)
						}
						rounds[next] = append(rounds[next], p)
						next++
					}
				}
			}
		}
	}
	return rounds
}
