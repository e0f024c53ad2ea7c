package judge

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var kinds = []Outcome{Corrupt, Dead, LargeFail, Lossy, Slow}

func TestTwoRoundsOnEachRailScreenAClusterOfAnySize(t *testing.T) {
	for _, hosts := range []int{2, 3, 4, 5, 6, 7, 63, 64, 511, 4096} {
		w := newWorld(1, hosts, 4, 0)
		v := w.check(t, false)
		assert.Equal(t, min(hosts-1, 2)*4, w.rounds, "%d hosts", hosts)
		assert.Empty(t, v.Blamed)
		assert.Empty(t, v.Between)
		assert.Empty(t, v.Shortfalls)
		assert.NotContains(t, v.NICs, Untried)
	}
}

func TestScreeningTriesEveryNICWhereHostsDiffer(t *testing.T) {
	for seed := range uint64(300) {
		w := newWorld(seed, 2+int(seed%9), 3, 0.3)
		w.check(t, false)
		tried, hosts := map[int]bool{}, map[int]bool{}
		for p := range w.met {
			tried[p.A], tried[p.B] = true, true
		}
		for _, nic := range w.nics {
			hosts[nic.Host] = true
		}
		if len(hosts) > 1 {
			require.Len(t, tried, len(w.nics), "seed %d", seed)
		}
		require.LessOrEqual(t, w.screening, 2*3)
	}
}

func TestAllPairsTriesEachPairOfHostsAndOfRails(t *testing.T) {
	for hosts := 2; hosts < 10; hosts++ {
		w := newWorld(1, hosts, 3, 0)
		v := w.check(t, true)
		across := map[int]int{}
		for p := range w.met {
			if w.nics[p.A].Rail != w.nics[p.B].Rail {
				across[p.A]++
				across[p.B]++
			}
		}
		for a, nic := range w.nics {
			assert.GreaterOrEqual(t, across[a], 2)
			for b := a + 3; b < len(w.nics); b += 3 {
				assert.True(t, w.met[Pair{A: a, B: b}], "%d hosts: %v and %v", hosts, nic, w.nics[b])
			}
		}
		assert.Empty(t, v.Blamed, "rails that are apart are no NIC's fault")
		assert.Empty(t, undecided(v))
		assert.Equal(t, w.screening, w.rounds)
	}
}

func TestExactlyTheBadNICsAreBlamed(t *testing.T) {
	for seed := range uint64(600) {
		hosts := 4 + int(seed%40)
		if seed%200 == 0 {
			hosts = 3000 + int(seed/200)
		}
		w := newWorld(seed, hosts, 1+int(seed%4), 0)
		w.breakNICs([]float64{0.02, 0.1, 0.3}[seed%3], kinds...)
		v := w.check(t, false)
		require.Equal(t, w.faults, blamed(v), "seed %d", seed)
		require.Empty(t, v.Between, "seed %d", seed)
	}
}

func TestOneOfThreeHostsIsBlamed(t *testing.T) {
	for _, kind := range kinds {
		for nic := range 3 {
			w := newWorld(1, 3, 1, 0)
			w.faults[nic] = kind
			v := w.check(t, false)
			assert.Equal(t, w.faults, blamed(v))
			assert.Empty(t, v.Between)
		}
	}
}

func TestTwoBadNICsThatMeetAreBothBlamed(t *testing.T) {
	for a := range 8 {
		for b := range a {
			for i, kind := range kinds {
				w := newWorld(1, 8, 1, 0)
				w.faults[a], w.faults[b] = kind, kinds[(i+a)%len(kinds)]
				v := w.check(t, false)
				require.Equal(t, w.faults, blamed(v))
				require.Empty(t, v.Between)
			}
		}
	}
}

func TestABadMajorityIsNamedAndNoHealthyNICBlamed(t *testing.T) {
	for seed := range uint64(100) {
		w := newWorld(seed, []int{16, 64, 65, 200}[seed%4], 2, 0)
		if seed == 0 {
			w = newWorld(seed, 2000, 2, 0)
		}
		w.breakNICs(0.7, kinds[seed%5])
		v := w.check(t, false)
		for nic, outcome := range blamed(v) {
			require.Equal(t, w.faults[nic], outcome, "seed %d", seed)
		}
		// Where no two healthy NICs have met, a slow majority shows only against its rated speed.
		for nic := range w.faults {
			require.True(t, v.NICs[nic].IsFault() || len(v.Shortfalls) > 0, "seed %d: NIC %d passes", seed, nic)
		}
		if len(w.nics) > 100 && kinds[seed%5] != Slow {
			require.Equal(t, w.faults, blamed(v), "seed %d", seed)
		}
	}
}

func TestADeadRailEndsSoonAndNamesAllItsNICs(t *testing.T) {
	w := newWorld(1, 1000, 2, 0)
	for nic := 1; nic < len(w.nics); nic += 2 {
		w.faults[nic] = Dead
	}
	v := w.check(t, false)
	assert.Empty(t, v.Blamed)
	assert.Len(t, undecided(v), 1000)
	assert.Less(t, w.rounds, 15)
}

func TestTwoHostsCannotTellWhichEndIsAtFault(t *testing.T) {
	for _, kind := range kinds {
		w := newWorld(1, 2, 2, 0)
		w.faults[3] = kind
		v := w.check(t, true)
		assert.Empty(t, v.Blamed)
		assert.Equal(t, []Outcome{Good, kind, Good, kind}, v.NICs)
	}
}

func TestSwappedCablesAreRecognised(t *testing.T) {
	for _, infiniBand := range []bool{false, true} {
		w := newWorld(1, 9, 4, 0)
		w.silentTraces = infiniBand
		w.swap(4*5+1, 4*5+3)
		w.faults[4*2], w.faults[4*2+1] = Dead, Dead
		assert.Equal(t, w.faults, blamed(w.check(t, false)))
	}
}

func TestAHostThatIsShortOfCPUIsNoSlowLink(t *testing.T) {
	for seed := range uint64(100) {
		w := newWorld(seed, 20, 2, 0)
		for range 6 {
			w.starved[w.IntN(19)] = true
		}
		w.faults[2*19], w.faults[2*19+1] = Slow, Dead
		v := w.check(t, false)
		require.Equal(t, w.faults, blamed(v), "seed %d", seed)
		require.Empty(t, v.Between, "seed %d", seed)
	}
}

func TestPoorSamplesByChanceBlameNobody(t *testing.T) {
	for seed := range uint64(30) {
		w := newWorld(seed, 256, 2, 0)
		w.spoil = func(t *Trial) {
			if w.IntN(50) == 0 {
				t.Streams[0].Gbps /= 2
			}
		}
		v := w.check(t, false)
		require.Empty(t, v.Blamed, "seed %d", seed)
		require.Empty(t, undecided(v), "seed %d", seed)
	}
}

func TestACleanDirectionDoesNotHideTheLossInTheOther(t *testing.T) {
	w := newWorld(1, 5, 1, 0)
	for id := range w.nics {
		w.nics[id].RDMA = false
	}
	w.spoil = func(t *Trial) {
		for i, sender := range []int{t.A, t.B} {
			if sender == 2 {
				t.Streams[i].Resent = t.Streams[i].Packets * 8 / 1000
			}
		}
	}
	assert.Equal(t, map[int]Outcome{2: Lossy}, blamed(w.check(t, false)))
}

// At 10% loss, one trial in 25 fails before it has counted any.
func TestALossyLinkThatAtTimesFailsToConnectIsNotCalledDead(t *testing.T) {
	for _, hosts := range []int{2, 3, 64} {
		for connects := range toConfirm {
			w, trials := newWorld(1, hosts, 1, 0), 0
			w.faults[1] = Lossy
			w.spoil = func(t *Trial) {
				if t.A == 1 || t.B == 1 {
					if trials != connects {
						*t = Trial{Pair: t.Pair, Failure: Dead}
					}
					trials++
				}
			}
			assert.Equal(t, Lossy, w.check(t, false).NICs[1], "%d hosts, and only trial %d connects", hosts, connects)
		}
	}
}

func TestWrongDataIsReportedThoughItHappensOnce(t *testing.T) {
	w := newWorld(1, 8, 1, 0)
	w.spoil = func(t *Trial) { t.Failure, w.spoil = Corrupt, nil }
	v := w.check(t, false)
	require.Len(t, v.Between, 1)
	assert.Equal(t, Corrupt, v.Between[0].Outcome)
}

func TestANetworkInTwoPartsBlamesNoNICThatHasPassed(t *testing.T) {
	for hosts := 8; hosts < 40; hosts++ {
		for edge := 3; edge <= hosts-3; edge++ {
			w := newWorld(1, hosts, 1, 0)
			w.spoil = func(t *Trial) {
				if (t.A < edge) != (t.B < edge) {
					*t = Trial{Pair: t.Pair, Failure: Dead}
				}
			}
			v := w.check(t, false)
			require.NotEmpty(t, v.Between, "%d of %d", edge, hosts)
			for p := range w.met {
				if (p.A < edge) == (p.B < edge) {
					require.Equal(t, []Outcome{Good, Good}, []Outcome{v.NICs[p.A], v.NICs[p.B]}, "%d of %d", edge, hosts)
				}
			}
		}
	}
}

func TestLinksThatAreAllSlowAreHeldAgainstTheirRating(t *testing.T) {
	for _, c := range []struct {
		virtual, starved bool
		shortfalls       int
	}{{false, false, 2}, {true, false, 0}, {false, true, 0}} {
		w := newWorld(1, 6, 2, 0)
		for id := range w.nics {
			w.nics[id].Mbps, w.nics[id].Virtual, w.starved[w.nics[id].Host] = 800_000, c.virtual, c.starved
		}
		v := w.check(t, false)
		assert.Len(t, v.Shortfalls, c.shortfalls)
		assert.Equal(t, !c.starved, slices.Contains(v.NICs, Good), "hosts that are all short of CPU prove nothing")
		assert.Empty(t, v.Blamed)
	}
}

func TestAWithdrawnNICIsInNoLaterRound(t *testing.T) {
	w := newWorld(1, 5, 1, 0)
	c := New(w.nics)
	c.Withdraw(1)
	rounds, _ := c.Screening(false)
	run := func(pairs []Pair) {
		for _, p := range pairs {
			require.NotContains(t, []int{p.A, p.B}, 1)
			c.Record(w.try(p))
		}
	}
	for pairs := range rounds {
		run(pairs)
	}
	for pairs := c.Next(); len(pairs) > 0; pairs = c.Next() {
		run(pairs)
	}
	assert.Equal(t, []Outcome{Good, Untried, Good, Good, Good}, c.Verdict().NICs)
}
