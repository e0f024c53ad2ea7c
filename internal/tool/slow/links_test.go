package slow

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/counters"
	"weft/internal/monitor"
	"weft/internal/wire"
)

// fabric is hosts with one NIC each. Its figures are by host.
type fabric struct {
	random *rand.Rand
	// out and in are speeds in bytes a second, and dropped the loss on the way in.
	out, in, dropped []float64
	byReceiver       bool
}

type pair struct{ from, to int }

func newFabric(random *rand.Rand, hosts int) *fabric {
	f := &fabric{random: random, dropped: make([]float64, hosts), byReceiver: random.IntN(2) == 0}
	for range hosts {
		f.out, f.in = append(f.out, 1e9*(0.9+0.1*random.Float64())), append(f.in, 1e9*(0.9+0.1*random.Float64()))
	}
	return f
}

func ring(hosts int) (pairs []pair) {
	for i := range hosts {
		pairs = append(pairs, pair{i, (i + 1) % hosts})
	}
	return pairs
}

func tree(hosts int) (pairs []pair) {
	for i := 1; i < hosts; i++ {
		pairs = append(pairs, pair{i, (i - 1) / 2}, pair{(i - 1) / 2, i})
	}
	return pairs
}

func allToAll(hosts int) (pairs []pair) {
	for i := range hosts * hosts {
		if i/hosts != i%hosts {
			pairs = append(pairs, pair{i / hosts, i % hosts})
		}
	}
	return pairs
}

func endOf(host int) End { return End{fmt.Sprintf("node%02d", host), "eth0"} }

// times returns how long each pair takes for a gigabyte, if all begin at once and share the NICs evenly.
func (f *fabric) times(pairs []pair) []float64 {
	times, left := make([]float64, len(pairs)), slices.Repeat([]float64{1e9}, len(pairs))
	for slices.Max(left) > 0 {
		const tick = 0.02
		sending, receiving := make([]float64, len(f.out)), make([]float64, len(f.out))
		for i, p := range pairs {
			if left[i] > 0 {
				sending[p.from]++
				receiving[p.to]++
			}
		}
		for i, p := range pairs {
			if left[i] > 0 {
				left[i], times[i] = left[i]-tick*min(f.out[p.from]/sending[p.from], f.in[p.to]/receiving[p.to]), times[i]+tick
			}
		}
	}
	return times
}

// play runs one step, whose phases follow each other. Each lasts as long as its slowest link.
func (f *fabric) play(phases ...[]pair) []monitor.Snapshot {
	snapshots := make([]monitor.Snapshot, len(f.out))
	for i := range snapshots {
		snapshots[i] = monitor.Snapshot{Process: wire.Process{Host: endOf(i).Host}, Traffic: monitor.Traffic{Rails: []monitor.Rail{{Name: "eth0"}}}}
	}
	var times []float64
	var seconds float64
	for _, phase := range phases {
		took := f.times(phase)
		times, seconds = append(times, took...), seconds+slices.Max(took)*(1.1+f.random.Float64())
	}
	for i, p := range slices.Concat(phases...) {
		const packets = 50_000
		timed := monitor.Link{Rail: "eth0", PeerRail: "eth0", PeerHost: endOf(p.to).Host, RecentSeconds: seconds}
		sent, timer := timed, p.from
		sent.Recent = monitor.Carried{Packets: packets, Retransmits: uint64(packets * (f.dropped[p.to] + 0.002*f.random.Float64()))}
		timed.Recent = monitor.Carried{Bytes: 1e9, Busy: times[i] * (0.95 + 0.1*f.random.Float64())}
		if f.byReceiver {
			timed.PeerHost, timed.Inbound, timer = endOf(p.from).Host, true, p.to
		}
		snapshots[timer].Links = append(snapshots[timer].Links, timed)
		snapshots[p.from].Links = append(snapshots[p.from].Links, sent)
	}
	return snapshots
}

func TestAHealthyFabricHasNoSlowLink(t *testing.T) {
	for name, phases := range map[string]func(hosts int) [][]pair{
		"ring":                func(hosts int) [][]pair { return [][]pair{ring(hosts)} },
		"tree":                func(hosts int) [][]pair { return [][]pair{tree(hosts)} },
		"all to all":          func(hosts int) [][]pair { return [][]pair{allToAll(hosts)} },
		"ring, then pipeline": func(hosts int) [][]pair { return [][]pair{ring(hosts), {{0, 2}, {2, 0}, {1, 3}}} },
		"ring, then gather":   func(hosts int) [][]pair { return [][]pair{ring(hosts), {{1, 0}, {2, 0}}} },
	} {
		t.Run(name, func(t *testing.T) {
			forSeeds(t, 1, func(random *rand.Rand) bool {
				hosts := 4 + random.IntN(13)
				f := newFabric(random, hosts)
				f.dropped = slices.Repeat([]float64{oneOf(random, 0, 0.02)}, hosts)
				return Find(f.play(phases(hosts)...)).Link == nil
			})
		})
	}
}

func TestAFaultyLinkOfARingIsNamed(t *testing.T) {
	forSeeds(t, 1, func(random *rand.Rand) bool {
		hosts := 3 + random.IntN(30)
		f, bad, lossy := newFabric(random, hosts), random.IntN(hosts), random.IntN(2) == 0
		if lossy {
			f.dropped[bad] = 0.02
		} else {
			f.in[bad] /= oneOf(random, 2.0, 9.0)
		}
		found := Find(f.play(ring(hosts))).Link
		return found != nil && found.To == endOf(bad) && found.NIC == nil && found.Lossy == lossy && found.Slow != lossy
	})
}

func TestALinkThatOftenReachesItsPeersRateIsNotSlow(t *testing.T) {
	forSeeds(t, 1, func(random *rand.Rand) bool {
		hosts := 3 + random.IntN(30)
		f, isSound := newFabric(random, hosts), random.IntN(2) == 0
		f.in[random.IntN(hosts)] /= 2
		snapshots, peak := f.play(ring(hosts)), 1.1
		if isSound {
			peak = 1.9
		}
		for _, s := range snapshots {
			for i := range s.Links {
				s.Links[i].PeakRate = peak * s.Links[i].Recent.Rate()
			}
		}
		return (Find(snapshots).Link == nil) == isSound
	})
}

func TestTheNICIsBlamedAndNotItsPartners(t *testing.T) {
	forSeeds(t, 1, func(random *rand.Rand) bool {
		hosts := 6 + random.IntN(8)
		f, bad, pairs := newFabric(random, hosts), random.IntN(hosts), allToAll(hosts)
		switch random.IntN(4) {
		case 0:
			f.in[bad] /= 2
		case 1:
			f.out[bad] /= 2
		case 2:
			f.dropped[bad] = 0.02
		default:
			f.in[bad], f.out[bad], pairs = f.in[bad]/2, f.out[bad]/2, ring(hosts)
		}
		found := Find(f.play(pairs)).Link
		return found.Health(endOf(bad)) != "" && found.NIC != nil && found.Health(endOf((bad+1)%hosts)) == ""
	})
}

func TestManySlowLinksAreNoFinding(t *testing.T) {
	f := newFabric(rand.New(rand.NewPCG(1, 0)), 12)
	for host := 0; host < 12; host += 3 {
		f.out[host] /= 2
	}
	assert.Nil(t, Find(f.play(ring(12))).Link)
}

func TestOtherSignsTellTheEndOfALink(t *testing.T) {
	slowLink := func(change func(snapshots []monitor.Snapshot)) *LinkFinding {
		f := newFabric(rand.New(rand.NewPCG(1, 0)), 8)
		f.out[3] /= 2
		snapshots := f.play(ring(8))
		change(snapshots)
		found := Find(snapshots).Link
		require.NotNil(t, found)
		return found
	}
	found := slowLink(func([]monitor.Snapshot) {})
	assert.Regexp(t, `^The link node03 eth0 -> node04 eth0 is slow: it delivers 3\.\d Gb/s while busy, beside 7\.\d Gb/s .* at both ends\.$`, found.Summary)
	assert.Equal(t, []string{"slow to node04 eth0", "slow from node03 eth0", ""}, []string{found.Health(endOf(3)), found.Health(endOf(4)), found.Health(endOf(5))})

	found = slowLink(func(s []monitor.Snapshot) {
		s[4].Rails[0].NIC.Recent.Errors = map[string]uint64{"rx_errors": 12, "tx_errors": 1}
	})
	assert.Regexp(t, `^node04 eth0 is slow: .* On node04 eth0, rx_errors has risen by 12\. Check .* at node04 eth0\.$`, found.Summary)

	found = slowLink(func(s []monitor.Snapshot) { s[3].Rails[0].SpeedMbps, s[4].Rails[0].SpeedMbps = 5000, 10000 })
	assert.Equal(t, new(endOf(3)), found.NIC)
}

func TestAnRDMAPortsRetransmitsStandForItsLinks(t *testing.T) {
	snapshots := newFabric(rand.New(rand.NewPCG(1, 0)), 8).play(allToAll(8))
	for i := range snapshots {
		s := &snapshots[i]
		s.Links = slices.DeleteFunc(s.Links, func(l monitor.Link) bool { return l.Recent.Packets > 0 })
		s.Rails[0].NIC.Recent = counters.Counts{Packets: 100_000}
	}
	require.Nil(t, Find(snapshots).Link)
	snapshots[2].Rails[0].NIC.Recent.Retransmits = 2000
	assert.Equal(t, "lossy", Find(snapshots).Link.Health(endOf(2)))
}
