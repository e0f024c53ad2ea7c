package judge

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// oversubscribe puts the hosts on leaves whose uplinks carry half of what their NICs can.
// A trial that shares a full uplink gets its part of it, and may lose packets.
func (w *world) oversubscribe(perLeaf int, scattered, lossy bool) {
	places := w.Perm(w.nics[len(w.nics)-1].Host + 1)
	uplink := func(nic int) [2]int {
		place := w.nics[nic].Host
		if scattered {
			place = places[place]
		}
		return [2]int{place / perLeaf, w.nics[nic].Rail}
	}
	load, counted := map[[2]int]int{}, 0
	w.spoil = func(t *Trial) {
		if counted != w.rounds {
			counted = w.rounds
			clear(load)
			for _, p := range w.running {
				if uplink(p.A) != uplink(p.B) {
					load[uplink(p.A)]++
					load[uplink(p.B)]++
				}
			}
		}
		if most := max(load[uplink(t.A)], load[uplink(t.B)]); uplink(t.A) != uplink(t.B) && 2*most > perLeaf {
			for i := range t.Streams {
				if t.Streams[i].Gbps *= float64(perLeaf) / float64(2*most); lossy {
					t.Streams[i].Resent = 1000
				}
			}
		}
	}
}

func TestFullUplinksAreNoFaultAndHideNoBadNIC(t *testing.T) {
	for name, c := range map[string]struct {
		hosts, perLeaf      int
		scattered, allPairs bool
	}{
		"screening":           {512, 32, false, false},
		"two small leaves":    {8, 4, false, false},
		"scattered":           {256, 16, true, false},
		"all pairs":           {24, 4, false, true},
		"all pairs scattered": {24, 4, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(4) {
				w := newWorld(seed, c.hosts, 1, 0)
				w.oversubscribe(c.perLeaf, c.scattered, seed%2 == 1)
				if seed >= 2 {
					w.faults[5] = []Outcome{Slow, Lossy}[seed%2]
				}
				v := w.check(t, c.allPairs)
				require.Equal(t, w.faults, blamed(v), "seed %d", seed)
				require.Empty(t, v.Between, "seed %d", seed)
			}
		})
	}
}

func TestAPathThatIsSlowOnItsOwnIsFoundAmongFullUplinks(t *testing.T) {
	w := newWorld(1, 256, 1, 0)
	w.oversubscribe(32, false, false)
	congest, bad := w.spoil, Pair{A: 100, B: 228}
	w.spoil = func(t *Trial) {
		if congest(t); t.Pair == bad {
			t.Streams[0].Gbps /= 2
		}
	}
	v := w.check(t, false)
	assert.Empty(t, v.Blamed)
	assert.Len(t, v.Between, 1)
	assert.Less(t, w.rounds, 10)
}

func TestANICThatIsMostlySlowIsBlamedThoughItHasPassed(t *testing.T) {
	w, trials := newWorld(1, 32, 1, 0), 0
	w.spoil = func(t *Trial) {
		if t.A == 7 || t.B == 7 {
			if trials++; trials%8 != 0 {
				t.Streams[0].Gbps /= 2
			}
		}
	}
	assert.Equal(t, map[int]Outcome{7: Slow}, blamed(w.check(t, true)))
}
