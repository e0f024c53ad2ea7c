package cluster

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/tool/bench"
)

// ring has each host's second NIC cabled to the next host's first.
func ring(count int) []fake {
	all := fakes(count)
	for i := range all {
		all[i].taken.NICs[0].Address = fmt.Sprintf("10.1.%d.2/24", (i+count-1)%count)
		all[i].taken.NICs[1].Address = fmt.Sprintf("10.1.%d.1/24", i)
	}
	return all
}

// onCables lets only the two ends of a cable reach each other.
func onCables(all []fake, slow fakeEnd) func(own, partner fakeEnd, trace bool) bench.TrialResult {
	return func(own, partner fakeEnd, _ bool) bench.TrialResult {
		switch {
		case all[own.host].taken.NICs[own.nic].subnet() != all[partner.host].taken.NICs[partner.nic].subnet():
			return bench.TrialResult{Error: "no route"}
		case own == slow:
			return bench.TrialResult{Out: bench.Half{Gbps: 100}}
		}
		return fullSpeed
	}
}

var noEnd = fakeEnd{host: -1}

func TestARingWithNoSwitchIsTriedCableByCable(t *testing.T) {
	for _, count := range []int{3, 4, 5, 40} {
		for _, allPairs := range []bool{false, true} {
			all := ring(count)
			l := gathered(t, answering(all, onCables(all, noEnd))...)
			l.options.AllPairs = allPairs
			r := l.check(t.Context(), true)
			assert.Empty(t, titles(r), "%d hosts", count)
			assert.Len(t, r.Links, count)
			assert.LessOrEqual(t, r.Rounds, 3)
			assert.Contains(t, r.Text(false), "There is no switch")
		}
	}
}

func TestInARingOnlyTheEndsOfABadCableAreNamed(t *testing.T) {
	all := ring(6)
	assert.Equal(t, []string{"problem n[3-4]: the link is slow"}, titles(judged(t, all, onCables(all, fakeEnd{2, 1}))))

	all = ring(6)[:5]
	assert.Equal(t, []string{"warning n[1,5]: not tried"}, titles(judged(t, all, onCables(all, noEnd))), "their cables lead out of the job")
}

func TestTwoHostsOnEachLeafOfARoutedNetworkAreNoRing(t *testing.T) {
	all := fakes(4)
	for i := range all {
		for rail := range 2 {
			all[i].taken.NICs[rail].Address = fmt.Sprintf("10.%d.%d.%d/24", rail, i/2, i+1)
		}
	}
	assert.Len(t, lead(t, all...).Links, 8)
}
