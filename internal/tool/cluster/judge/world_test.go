package judge

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

const lineGbps = 380

// world is a cluster whose faults are known. Its rails are apart.
type world struct {
	*rand.Rand
	nics   []NIC
	faults map[int]Outcome // by NIC
	// cabledTo has the rail that each miscabled NIC is on.
	cabledTo map[int]int
	// starved hosts are short of CPU. silentTraces is for InfiniBand.
	starved      map[int]bool
	silentTraces bool
	// spoil, if set, may change each trial.
	spoil func(*Trial)

	screening, rounds int
	running           []Pair
	met               map[Pair]bool
}

// newWorld leaves out each NIC by the given chance.
func newWorld(seed uint64, hosts, rails int, missing float64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 1)), faults: map[int]Outcome{}, cabledTo: map[int]int{}, starved: map[int]bool{}, met: map[Pair]bool{}}
	for host := range hosts {
		for rail := range rails {
			if w.Float64() >= missing {
				w.nics = append(w.nics, NIC{Host: host, Rail: rail, Mbps: 400_000, RDMA: true})
			}
		}
	}
	return w
}

// breakNICs leaves at least three healthy NICs on each rail.
func (w *world) breakNICs(share float64, kinds ...Outcome) {
	healthy := map[int]int{}
	for _, nic := range w.nics {
		healthy[nic.Rail]++
	}
	for _, id := range w.Perm(len(w.nics)) {
		if rail := w.nics[id].Rail; healthy[rail] > 3 && w.Float64() < share {
			w.faults[id] = kinds[w.IntN(len(kinds))]
			healthy[rail]--
		}
	}
}

func (w *world) swap(a, b int) {
	w.faults[a], w.faults[b] = Miscabled, Miscabled
	w.cabledTo[a], w.cabledTo[b] = w.nics[b].Rail, w.nics[a].Rail
}

func (w *world) network(nic int) int {
	if rail, isMoved := w.cabledTo[nic]; isMoved {
		return rail
	}
	return w.nics[nic].Rail
}

func (w *world) try(p Pair) Trial {
	t := Trial{Pair: p}
	has := func(o Outcome) bool { return w.faults[p.A] == o || w.faults[p.B] == o }
	for i, sender := range []int{p.A, p.B} {
		s := &t.Streams[i]
		switch {
		case p.Trace:
			if !w.silentTraces && w.faults[sender] != Dead && w.network(sender) != w.network(p.Other(sender)) {
				s.ArrivedAt = "other"
			}
		case has(Dead) || w.network(p.A) != w.network(p.B):
			t.Failure = Dead
		case has(LargeFail):
			t.Failure = LargeFail
		case has(Corrupt):
			t.Failure = Corrupt
		default:
			s.Gbps, s.Packets = lineGbps*(1-w.Float64()/5), 100_000
			if w.faults[sender] == Slow || has(Slow) && (p.A+p.B)%2 == 0 { // at times only in one direction
				s.Gbps /= 2
			}
			if w.faults[sender] == Lossy {
				s.Gbps, s.Resent = s.Gbps*w.Float64(), 1000
			}
			if s.ShortOfCPU = w.starved[w.nics[p.A].Host] || w.starved[w.nics[p.B].Host]; s.ShortOfCPU {
				s.Gbps *= w.Float64()
			}
		}
	}
	if w.spoil != nil && !p.Trace {
		w.spoil(&t)
	}
	return t
}

func (w *world) check(t *testing.T, allPairs bool) Verdict {
	t.Helper()
	c := New(w.nics)
	run := func(pairs []Pair) {
		w.rounds++
		w.running = pairs
		busy := map[int]bool{}
		for _, p := range pairs {
			for _, nic := range []int{p.A, p.B} {
				if busy[w.nics[nic].Host] {
					require.FailNow(t, "a host is in two pairs of a round", "%v", pairs)
				}
				busy[w.nics[nic].Host] = true
			}
			w.met[p.ordered()] = true
			c.Record(w.try(p))
		}
	}
	rounds, count := c.Screening(allPairs)
	for pairs := range rounds {
		run(pairs)
	}
	w.screening = w.rounds
	require.Equal(t, count, w.screening)
	for pairs := c.Next(); len(pairs) > 0; pairs = c.Next() {
		run(pairs)
	}
	return c.Verdict()
}

func blamed(v Verdict) map[int]Outcome {
	all := map[int]Outcome{}
	for _, f := range v.Blamed {
		all[f.NICs[0]] = f.Outcome
	}
	return all
}

func undecided(v Verdict) (nics []int) {
	for _, f := range v.Between {
		nics = append(nics, f.NICs...)
	}
	slices.Sort(nics)
	return slices.Compact(nics)
}
