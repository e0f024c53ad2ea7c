package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/bench"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// These tests run a leader on loopback, against members that only say what they would have measured.

var testOptions = Options{
	Probe:   func(context.Context) (probe.Facts, []string) { return probe.Facts{}, nil },
	Timeout: 5 * time.Second, Wait: time.Minute, Log: io.Discard,
}

func listen(t *testing.T, key string) (address string, arrivals <-chan arrival) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return listener.Addr().String(), credentials{key, task{Name: "leader"}}.accept(t.Context(), listener)
}

func healthy(nics ...string) inventory {
	taken := inventory{Traits: map[string]string{traitRelease: "1"}}
	for _, name := range nics {
		taken.NICs = append(taken.NICs, NIC{Name: name, Card: Card{MTU: 4096, SpeedMbps: 400_000, Driver: "mlx5_core 24", Firmware: "28.1", RDMA: true}})
	}
	return taken
}

var fullSpeed = bench.TrialResult{Latency: time.Microsecond, Out: bench.Half{Gbps: 390}}

// fake is a member. Its change may alter each answer.
type fake struct {
	name   string
	taken  inventory
	change func(order, *answer)
}

func (f fake) follow(ctx context.Context, address string, rank int) {
	leader, err := credentials{"key", task{Rank: rank, Name: f.name, Place: fmt.Sprint(rank)}}.dial(ctx, []string{address}, time.Minute)
	if err != nil {
		return // the leader reports it as absent
	}
	s := newSession[order, answer](ctx, leader.link, time.Minute, nil)
	for o, err := s.receive(ctx); err == nil; o, err = s.receive(ctx) {
		a := answer{Result: fullSpeed}
		if o.Step == stepInspect {
			a.Inventory = f.taken
		}
		if f.change != nil {
			f.change(o, &a)
		}
		s.send(a)
	}
}

// lead returns the report on the fakes alone.
func lead(t *testing.T, fakes ...fake) Report { return gathered(t, fakes...).check(t.Context(), true) }

func gathered(t *testing.T, fakes ...fake) *leader {
	address, arrivals := listen(t, "key")
	for i, f := range fakes {
		go f.follow(t.Context(), address, i+1)
	}
	l := newLeader(task{Name: "leader"}, testOptions)
	l.gather(t.Context(), arrivals, Launch{Size: len(fakes) + 1, Leaders: []string{"leader"}})
	l.hosts = l.hosts[1:]
	return l
}

func fakes(count int) (all []fake) {
	for i := range count {
		all = append(all, fake{name: fmt.Sprint("n", i+1), taken: healthy("mlx5_0", "mlx5_1")})
	}
	return all
}

func titles(r Report) (all []string) {
	for _, f := range r.Findings {
		all = append(all, fmt.Sprint(f.Severity, " ", f.Title))
	}
	return all
}

func TestFiveHundredHostsTakeAsFewRoundsAsFour(t *testing.T) {
	for _, count := range []int{4, 500} {
		r := lead(t, fakes(count)...)
		assert.Len(t, r.Hosts, count)
		assert.Empty(t, r.Findings)
		assert.Equal(t, 4, r.Rounds)
	}
}

func TestWhatDiffersIsHeldAgainstTheFew(t *testing.T) {
	all := fakes(9)
	all[0].taken.NICs[0].Driver = "mlx5_core 5"
	all[1].taken.NICs[1].Firmware, all[2].taken.NICs[1].Firmware = "22.0", "23.0"
	all[3].taken.NICs[0].SpeedMbps = 100_000
	all[4].taken.NICs = all[4].taken.NICs[1:]
	all[5].taken.Traits[traitRelease] = "2"
	all[6].taken.Traits["NCCL_PROTO"] = "Simple"
	all[7].taken = healthy("mlx5_0", "mlx5_1", "mlx5_2")
	all[8].change = func(_ order, a *answer) {
		a.Result.Errors = map[string]uint64{"symbol_error": 40, "port_xmit_discards": 1}
	}

	r := lead(t, all...)
	assert.Equal(t, []string{
		"problem n5 mlx5_0: the NIC is missing or down",
		"problem n4 mlx5_0: the link's speed differs from the other hosts'",
		"problem n7: NCCL_PROTO differs from the other hosts'",
		"warning n9 mlx5_0, mlx5_1: error counters rose during the check",
		"warning n1 mlx5_0: the driver differs from the other hosts'",
		"warning n[2-3] mlx5_1: the firmware differs from the other hosts'",
		"warning n8 mlx5_2: most hosts have no such NIC",
		"warning n6: weft's version differs from the other hosts'",
	}, titles(r))
	assert.Equal(t, []string{"n4", "n5", "n7"}, r.BadHosts)
}

func TestAHostWhoseProcessFailsIsNamedAndNotItsPartners(t *testing.T) {
	all := fakes(5)
	all[2].change = func(o order, a *answer) {
		if o.Step == stepOpen && o.NIC == 1 {
			a.Error = "cannot lock memory"
		}
	}
	assert.Equal(t, []string{"problem n3 mlx5_1: the process that was to try the NIC failed"}, titles(lead(t, all...)))
}

func TestAHostThatGetsWrongDataIsNamedFirst(t *testing.T) {
	all := fakes(5)
	all[0].change = func(_ order, a *answer) { a.Result.Out.Gbps /= 2 }
	all[3].change = func(_ order, a *answer) { a.Result = bench.TrialResult{Error: "wrong data: byte 7", WrongData: true} }
	assert.Equal(t, []string{
		"problem n4 mlx5_0, mlx5_1: data arrived changed", "problem n1 mlx5_0, mlx5_1: the link is slow",
	}, titles(lead(t, all...)))
}

func TestAPeersTextStaysText(t *testing.T) {
	const text = "\x1b[2J\n$(reboot);"
	all := fakes(4)
	all[1].name = text
	all[1].taken.NICs[0].Name, all[1].taken.NICs[0].Firmware, all[1].taken.NICs[1].Rail = text, text, -7
	all[1].taken.Traits[text] = strings.Repeat(text, 1000)
	all[1].taken.Findings = finding.List{{Severity: text, ID: text, Title: text, Evidence: []string{text}, Cure: text}}
	all[1].change = func(_ order, a *answer) {
		a.Result.Error, a.Result.Out.Gbps, a.Result.Errors = text, math.MaxFloat64, map[string]uint64{text: 99}
	}
	r := lead(t, all...)
	assert.Equal(t, []string{"__2J___reboot__"}, r.BadHosts)
	assert.NotContains(t, r.Text(false), "\x1b")
	assert.NotContains(t, r.Text(false), "\n$(")
	encoded, err := json.Marshal(r)
	require.NoError(t, err)
	assert.Less(t, len(encoded), 30_000)
}

func TestAMessagePastTheLimitLosesOnlyItsHost(t *testing.T) {
	all := fakes(4)
	all[3].taken.Traits["NCCL_X"] = strings.Repeat("x", maxMessage)
	assert.Equal(t, []string{"problem n4: died or hung during the check"}, titles(lead(t, all...)))
}

func TestTheLargestInventoryFitsInAMessage(t *testing.T) {
	text := strings.Repeat("x", 2*maxText)
	taken := inventory{Down: map[string]bool{}, Traits: map[string]string{}}
	for i := range 2 * maxTraits {
		taken.Traits[fmt.Sprint(i, text)], taken.Down[fmt.Sprint(i, text)] = text, true
		taken.NICs = append(taken.NICs, NIC{Name: text, Card: Card{Address: text, Driver: text, Firmware: text}})
		taken.Findings = append(taken.Findings, finding.Finding{ID: text, Title: text, Cure: text, Evidence: strings.Fields(strings.Repeat(text+" ", 20))})
	}
	encoded, err := json.Marshal(answer{Inventory: taken.cleaned()})
	require.NoError(t, err)
	assert.Less(t, len(encoded), maxMessage)
}

func TestStrangersKeepNobodyOut(t *testing.T) {
	address, arrivals := listen(t, "key")
	for _, first := range []string{"", "GET / HTTP/1.1\r\n\r\n", strings.Repeat("x", 2*maxGreeting), `{"program":"weft doctor","protocol":99}` + "\n"} {
		conn, err := net.Dial("tcp", address)
		require.NoError(t, err)
		defer conn.Close()
		if fmt.Fprint(conn, first); first != "" {
			require.ErrorContains(t, (<-arrivals).err, "turned away")
		}
	}
	_, err := credentials{key: "other"}.dial(t.Context(), []string{address}, time.Minute)
	require.ErrorIs(t, err, errWrongKey)
	require.ErrorIs(t, (<-arrivals).err, errWrongKey)

	leader, err := credentials{"key", task{Name: "n1"}}.dial(t.Context(), []string{address}, time.Minute)
	require.NoError(t, err)
	defer leader.link.Close()
	admitted := <-arrivals
	require.NoError(t, admitted.err)
	assert.Equal(t, [2]string{"leader", "n1"}, [2]string{leader.Name, admitted.Name})
}

func TestAMemberRefusesOrdersThatAreMalformedOrOutOfTurn(t *testing.T) {
	m := member{options: testOptions}
	refuses := func(o order) { assert.Equal(t, errOutOfTurn.Error(), m.obey(t.Context(), o).Error, "%+v", o) }
	refuses(order{Step: stepOpen})
	refuses(order{Step: stepRun})
	refuses(order{Step: "/bin/sh"})
	assert.Empty(t, m.obey(t.Context(), order{Step: stepInspect}).Error)
	refuses(order{Step: stepInspect})
	refuses(order{Step: stepOpen, NIC: -1})
}

func TestRailsAreMatchedBySubnetThenNameThenOrder(t *testing.T) {
	host := func(nics ...string) (all []NIC) {
		for _, nic := range nics {
			name, address, _ := strings.Cut(nic, " ")
			all = append(all, NIC{Name: name, Card: Card{Address: address, RDMA: name[0] == 'm'}})
		}
		return all
	}
	hosts := [][]NIC{
		host("b 10.1.0.1/16"),
		host("a 10.0.0.2/16", "b 10.1.0.2/16"), host("a 10.0.0.3/16", "b 10.1.0.3/16"),
		host("a 10.1.0.4/16", "b 10.0.0.4/16"),
		host("b 10.7.0.5/31", "a 10.8.0.5/31"),
		host("x 10.7.0.7/31", "y 10.8.0.7/31", "z"),
		host("mlx5_0"),
	}
	assert.Len(t, matchRails(hosts), 4)
	var got [][]int
	for _, nics := range hosts {
		var rails []int
		for _, nic := range nics {
			rails = append(rails, nic.Rail)
		}
		got = append(got, rails)
	}
	assert.Equal(t, [][]int{{1}, {0, 1}, {0, 1}, {1, 0}, {1, 0}, {0, 1, 2}, {3}}, got)
}
