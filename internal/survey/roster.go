package survey

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"weft/internal/monitor"
	"weft/internal/wire"
)

// A rank of an all-to-all has a session with every other, and asks only some: the nearest by rank,
// which reach everyone where all are connected, and others at random, which find the way out of such a group.
const (
	nearestEachWay = 2
	atRandom       = 8
	// goneEachWay covers a host that has died, on each side.
	goneEachWay = 8
)

// Link leads to a neighbour: a process on this host, or the other end of a session.
type Link[Session comparable] struct {
	Local   monitor.Address
	Session Session
}

// card is what a neighbour last said of itself.
type card struct {
	monitor.Snapshot
	at time.Time
}

// roster knows the neighbours, also those that have gone.
type roster[S comparable] struct {
	cards map[Link[S]]card
}

func (r *roster[S]) note(from Link[S], s monitor.Snapshot, now time.Time) {
	r.cards[from] = card{s, now}
}

// lose records that a link will never answer. A process that has left its last record keeps it.
func (r *roster[S]) lose(link Link[S], state monitor.State) {
	switch c, known := r.cards[link]; {
	case !known, c.State == monitor.Exited:
	case state == "":
		delete(r.cards, link)
	default:
		c.State = state
		r.cards[link] = c
	}
}

// prune forgets the processes that have gone and share no communicator with this one.
func (r *roster[S]) prune(own *monitor.Snapshot, present []monitor.Address) {
	maps.DeleteFunc(r.cards, func(link Link[S], c card) bool {
		return (c.State != monitor.Running || link.Local != "" && !slices.Contains(present, link.Local)) && !shares(own, &c.Snapshot)
	})
}

func shares(a, b *monitor.Snapshot) bool {
	return slices.ContainsFunc(a.Communicators, func(mine monitor.Communicator) bool {
		return slices.ContainsFunc(b.Communicators, func(theirs monitor.Communicator) bool { return mine.ID == theirs.ID })
	})
}

// mates lists the job's other processes on this host that are not known to have gone.
func (r *roster[S]) mates(own *monitor.Snapshot) (found []monitor.Address) {
	for link, c := range r.cards {
		if link.Local != "" && c.State == monitor.Running && shares(own, &c.Snapshot) {
			found = append(found, link.Local)
		}
	}
	slices.Sort(found)
	return found
}

// unknown lists those of the host's processes that have sent no card.
func (r *roster[S]) unknown(present []monitor.Address) []monitor.Address {
	return slices.DeleteFunc(slices.Clone(present), func(address monitor.Address) bool {
		_, known := r.cards[Link[S]{Local: address}]
		return known
	})
}

// gone describes the job's processes that are known to have gone: those on this host, and the nearest others.
func (r *roster[S]) gone(own *monitor.Snapshot, now time.Time) (found []monitor.Snapshot) {
	var local, remote []card
	for link, c := range r.cards {
		switch {
		case c.State == monitor.Running, !shares(own, &c.Snapshot):
		case link.Local != "":
			local = append(local, c)
		default:
			remote = append(remote, c)
		}
	}
	remote = nearestFirst(remote, own.Process, goneEachWay, func(c card) wire.Process { return c.Process })
	for _, c := range append(local, remote[:min(len(remote), 2*goneEachWay)]...) {
		found = append(found, c.as(c.State, now))
	}
	return found
}

// nearestFirst orders a ring of processes so that it starts with those on each side of own.
func nearestFirst[T any](all []T, own wire.Process, eachWay int, process func(T) wire.Process) []T {
	if len(all) <= 2*eachWay {
		return all
	}
	slices.SortFunc(all, func(a, b T) int { return process(a).Compare(process(b)) })
	here, _ := slices.BinarySearchFunc(all, own, func(t T, p wire.Process) int { return process(t).Compare(p) })
	first := (here + len(all) - eachWay) % len(all)
	return slices.Concat(all[first:], all[:first])
}

// describe stands in for a neighbour that gives no snapshot. It returns nothing for a stranger.
func (r *roster[S]) describe(link Link[S], state monitor.State, own *monitor.Snapshot, now time.Time) []monitor.Snapshot {
	if c, known := r.cards[link]; known && state != "" && shares(own, &c.Snapshot) {
		return []monitor.Snapshot{c.as(state, now)}
	}
	return nil
}

func (c card) as(state monitor.State, now time.Time) monitor.Snapshot {
	s := c.Snapshot
	if s.Time, s.Communicators = now, slices.Clone(s.Communicators); s.State != monitor.Exited {
		s.State = state
	}
	for i := range s.Communicators {
		s.Communicators[i] = s.Communicators[i].Later(now.Sub(c.at).Seconds())
	}
	return s
}

// choose picks the sessions to ask: one for each process, and none for one that this host's sockets reach.
func (r *roster[S]) choose(sessions []S, own *monitor.Snapshot, random *rand.Rand) (chosen []Link[S]) {
	reached := map[string]bool{own.Process.ID: true}
	for _, mate := range r.mates(own) {
		reached[r.cards[Link[S]{Local: mate}].Process.ID] = true
	}
	type neighbour struct {
		link    Link[S]
		process wire.Process
	}
	var others []neighbour
	for _, session := range sessions {
		link := Link[S]{Session: session}
		if p := r.cards[link].Process; p.ID == "" || !reached[p.ID] {
			reached[p.ID], others = true, append(others, neighbour{link, p})
		}
	}
	if len(others) > 2*nearestEachWay+atRandom {
		others = nearestFirst(others, own.Process, nearestEachWay, func(n neighbour) wire.Process { return n.process })
		rest := others[2*nearestEachWay:]
		random.Shuffle(len(rest), func(i, j int) { rest[i], rest[j] = rest[j], rest[i] })
		others = others[:2*nearestEachWay+atRandom]
	}
	for _, n := range others {
		chosen = append(chosen, n.link)
	}
	return chosen
}
