package judge

// Where NICs share a subnet, another carries the bytes of one that is dead. So a detour may hide a worse fault.

import "slices"

func (s Stream) isDetour() bool { return s.LeftBy != "" || s.ArrivedAt != "" }

// hidden returns the fault that a NIC's detours hide, if there is one.
func (a *assessment) hidden(nic int, unheard map[int]bool) Outcome {
	if unheard[nic] {
		return Dead
	}
	counts, tried := map[Outcome]int{}, 0
	for _, id := range a.trialsOf[nic] {
		if t := a.trials[id]; !a.crosses(t.Pair) && a.outcomes[id] != Untried {
			counts[t.harm(a.norms[a.classOf(t.Pair)], a.nics[nic].RDMA)]++
			tried++
		}
	}
	if tried < toBlame || counts[""] > 0 {
		return ""
	}
	return slices.MaxFunc([]Outcome{Lossy, LargeFail, Dead}, func(x, y Outcome) int { return counts[x] - counts[y] })
}

// unheard says of each traced NIC whether no broadcast has left by it or arrived at it.
func (a *assessment) unheard() map[int]bool {
	nics := map[int]bool{}
	for _, t := range a.trials {
		for _, nic := range []int{t.A, t.B} {
			if soFar, isKnown := nics[nic]; t.Trace && t.Failure == "" {
				in := t.To(nic)
				nics[nic] = !t.From(nic).Heard && (!in.Heard || in.isDetour()) && (soFar || !isKnown)
			}
		}
	}
	return nics
}

// uncover turns a detour into the fault that it hides, and holds that against the ends that have it.
func (a *assessment) uncover(f *Fault, unheard map[int]bool) {
	if f.Outcome != Detour || f.Across {
		return
	}
	for _, nic := range f.NICs {
		if o := a.hidden(nic, unheard); o != "" {
			f.Outcome, f.Hidden = o, true
			f.NICs = slices.DeleteFunc(f.NICs, func(nic int) bool { return a.hidden(nic, unheard) != o })
			return
		}
	}
}

// isFiltered reports whether both broadcasts of a trace were heard on NICs that have passed, and whose cables are therefore right.
// A reverse path filter admits a subnet's packets on one NIC only.
func (a *assessment) isFiltered(t Trial) bool {
	hasPassed := func(end int) bool {
		sibling := slices.IndexFunc(a.nics, func(n NIC) bool { return n.Host == a.nics[end].Host && n.Name == t.To(end).ArrivedAt })
		return sibling >= 0 && a.passes(sibling, Dead) > 0
	}
	return hasPassed(t.A) && hasPassed(t.B)
}
