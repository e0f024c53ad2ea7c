package protocol

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/gdr"
)

var (
	tcp      = Network{Host: "node1", Name: "tcp", Unsafe: LL128, Arch: "amd64", Vendor: gdr.NVIDIA}
	tcpOnArm = Network{Name: "tcp", Unsafe: LL128, Arch: "arm64", Vendor: gdr.NVIDIA}
	tcpOnAMD = Network{Name: "tcp", Unsafe: LL128, Arch: "amd64", Vendor: gdr.AMD}
	cxi      = Network{Name: "cxi", Unsafe: LL128, Arch: "amd64", TakesGPU: true}
	efa      = Network{Name: "efa", Unsafe: LL | LL128, Arch: "amd64"}
	verbs    = Network{Name: "InfiniBand", Arch: "amd64", TakesGPU: true}
)

// start does what init does. It returns NCCL_PROTO as NCCL will find it, and the terms.
func start(n Network, settings ...string) (string, Terms) {
	env := config.NewEnvironment(settings)
	if change, wanted := n.Narrow(env.Lookup); wanted {
		env[config.EnvProto] = config.Variable{Value: change.To}
	}
	return env[config.EnvProto].Value, n.Terms(env.Lookup)
}

func TestAnUnsetValueIsSetOnlyWhereTheLibraryCouldChooseWrongly(t *testing.T) {
	for _, c := range []struct {
		network       Network
		setting, want string
	}{
		{tcp, "", ""},
		{tcp, "NCCL_PROTO=", ""},
		{verbs, "", ""},
		{tcp, "NCCL_GRAPH_FILE=/graph.xml", "^LL128"},
		{tcpOnArm, "", "^LL128"},
		{tcpOnAMD, "", "^LL128"},
		{cxi, "", "^LL128"},
		{efa, "", "^LL,LL128"},
	} {
		value, terms := start(c.network, c.setting)
		assert.Equal(t, c.want, value, "%+v", c)
		assert.NoError(t, terms.Refusal, "%+v", c)
	}
}

func TestAValueIsNarrowed(t *testing.T) {
	for _, c := range []struct {
		network     Network
		given, want string
	}{
		{tcp, "^LL", "Simple"},
		{tcp, "simple,ll128", "Simple"},
		{tcp, "LL,LL128,Simple", "LL,Simple"},
		{tcp, "^Simple", "LL"},
		{tcp, "LL,LL128:", "LL"},
		{tcp, "LL,Simple;AllReduce:^LL", "LL,Simple;allreduce:Simple"},
		{tcp, "allreduce:^LL", "allreduce:Simple"},
		{tcpOnArm, "allreduce:Simple", "LL,Simple;allreduce:Simple"},
		{efa, "^LL128", "Simple"},
		{efa, "Simple;broadcast:LL,Simple", "Simple"},
		// These are safe already.
		{tcp, "^ll128", "^ll128"},
		{tcp, "LL;allreduce:Simple", "LL;allreduce:Simple"},
		{tcp, "allreduce:LL128;allreduce:Simple", "allreduce:LL128;allreduce:Simple"},
		{verbs, "^LL", "^LL"},
		// NCCL would refuse these or, before 2.24, force LL128 on.
		{tcp, "^LL128\r", "LL,Simple"},
		{tcp, `"LL, Simple"`, "LL,Simple"},
		{tcp, "^LL,^LL128", "Simple"},
		{verbs, "^LL128 ", "LL,Simple"},
		{verbs, "^LL128;allreduce:Simple", "LL,Simple;allreduce:Simple"},
	} {
		value, terms := start(c.network, "NCCL_PROTO="+c.given)
		assert.Equal(t, c.want, value, "%q", c.given)
		assert.NoError(t, terms.Refusal, "%q", c.given)
	}
}

func TestWhatCannotBeNarrowedIsLeftAloneAndRefused(t *testing.T) {
	for _, c := range []struct {
		network        Network
		setting, cause string
	}{
		{tcp, "NCCL_PROTO=LL128", `node1 refuses network connections: NCCL_PROTO="LL128" allows LL128, which may corrupt data over tcp. Set NCCL_PROTO=^LL128 on every rank`},
		{tcp, "NCCL_PROTO=Simple;allreduce:LL128", "allows LL128"},
		{efa, "NCCL_PROTO=^Simple", "allows LL,LL128, which may corrupt data over efa. Set NCCL_PROTO=^LL,LL128"},
		{tcp, "NCCL_PROTO=^LL28", `"LL28" is not LL, LL128 or Simple, so it may allow LL128`},
		{tcp, "NCCL_PROTO=^LL128;Simple", `"Simple" names no collective`},
		{efa, "NCCL_ALLOC_P2P_NET_LL_BUFFERS=1", `NCCL_ALLOC_P2P_NET_LL_BUFFERS="1" forces LL, which`},
		{efa, "NCCL_NET_SHARED_BUFFERS=0", `NCCL_NET_SHARED_BUFFERS="0" forces LL`},
		{efa, "NCCL_NET_SHARED_BUFFERS=true", "forces LL"}, // NCCL reads that as 0
		{tcpOnAMD, "NCCL_ALLOC_P2P_NET_LL_BUFFERS=1", "forces LL128"},
		{tcpOnAMD, "RCCL_LL128_FORCE_ENABLE=1", `RCCL_LL128_FORCE_ENABLE="1" forces LL128, which may corrupt data over tcp. Unset RCCL_LL128_FORCE_ENABLE`},
		{efa, "RCCL_OVERRIDE_PROTO=ll", "forces LL"},
	} {
		value, terms := start(c.network, c.setting)
		if given, isProto := strings.CutPrefix(c.setting, "NCCL_PROTO="); assert.ErrorContains(t, terms.Refusal, c.cause) {
			assert.Equal(t, map[bool]string{true: given}[isProto], value)
			assert.Equal(t, fault.Usage, fault.KindOf(terms.Refusal))
		}
	}
}

func TestVariablesThatForceNothingUnsafe(t *testing.T) {
	for _, c := range []struct {
		network  Network
		settings string
	}{
		{tcp, "NCCL_ALLOC_P2P_NET_LL_BUFFERS=1 NCCL_NET_SHARED_BUFFERS=0"},
		{tcp, "RCCL_LL128_FORCE_ENABLE=1"},
		{tcpOnAMD, "RCCL_LL128_FORCE_ENABLE=0 RCCL_OVERRIDE_PROTO=Simple"},
		{efa, "NCCL_ALLOC_P2P_NET_LL_BUFFERS=0 NCCL_NET_SHARED_BUFFERS=1"},
		{efa, "NCCL_ALLOC_P2P_NET_LL_BUFFERS=1 NCCL_P2P_LL_THRESHOLD=0"},
		{verbs, "RCCL_LL128_FORCE_ENABLE=1"},
	} {
		_, terms := start(c.network, strings.Fields(c.settings)...)
		assert.NoError(t, terms.Refusal, c.settings)
	}
}

func TestTheWayToRuleOutLL128(t *testing.T) {
	for settings, want := range map[string]string{
		"":                                 "set NCCL_PROTO=^LL128",
		"NCCL_PROTO=^LL":                   "set NCCL_PROTO=Simple",
		"NCCL_PROTO=allreduce:Simple":      "set NCCL_PROTO='LL,Simple;allreduce:Simple' (in a file, without the quotes)",
		"RCCL_LL128_FORCE_ENABLE=1":        "unset RCCL_LL128_FORCE_ENABLE and set NCCL_PROTO=^LL128",
		"NCCL_PROTO=^LL128;reduce:^Simple": "set NCCL_PROTO='LL,Simple;reduce:LL' (in a file, without the quotes)",
		"NCCL_PROTO=^LL128":                "",
		"NCCL_PROTO=Simple":                "",
	} {
		_, terms := start(verbs, settings)
		assert.Equal(t, want, terms.NoLL128, settings)
	}
}

func TestRanksAgreeByMeaning(t *testing.T) {
	agree := func(n Network, a, b string) error {
		_, ours := start(n, "NCCL_PROTO="+a)
		_, theirs := start(n, "NCCL_PROTO="+b)
		return Agree("node1", ours.Value, "node2", theirs.Value)
	}
	for _, same := range [][2]string{{"", "^LL128"}, {"simple,ll", "^LL128"}, {"^LL", "Simple"}, {"LL;reduce:LL", "LL"}} {
		require.NoError(t, agree(tcp, same[0], same[1]), "%q", same)
	}
	require.EqualError(t, agree(tcp, "", "LL"), "the two ranks differ in NCCL_PROTO, which would hang the job or corrupt its data: "+
		"the one on node1 runs LL,Simple, and the one on node2 runs LL. Set NCCL_PROTO=LL on every rank")
	require.ErrorContains(t, agree(tcp, "LL", "Simple"), "Set NCCL_PROTO=Simple on")
	require.ErrorContains(t, agree(tcp, "", "allreduce:Simple"), "Set NCCL_PROTO=Simple on")
	require.ErrorContains(t, agree(verbs, "", "^LL128"), "node1 runs whatever NCCL chooses")
	require.ErrorContains(t, agree(verbs, "", "LL,LL128,Simple"), "Set NCCL_PROTO=LL,Simple on", "naming LL128 forces it")
}

func TestARankWithoutGPUDirectKeepsAllFromChoosingLL128(t *testing.T) {
	standIn, standInOnArm := tcp, tcpOnArm
	standIn.Unsafe, standInOnArm.Unsafe = 0, 0
	for _, c := range []struct {
		network      Network
		ours, theirs string
		agree        bool
	}{
		{tcp, "", "", true},
		{tcp, "", "^LL128", true},
		{tcp, "^LL128", "", true},
		{tcp, "allreduce:Simple", "allreduce:Simple", true},
		{tcp, "", "allreduce:Simple", false},
		{tcp, "", "LL,LL128,Simple", false},
		{tcp, "^LL", "^LL", false}, // only ours is narrowed
		{tcpOnArm, "", "", false},  // likewise
		{standIn, "", "", true},
		{standIn, "^LL", "^LL", true},
		{standIn, "^LL", "", false},
		{standInOnArm, "", "", true},
		{standInOnArm, "^LL128", "", false},
	} {
		_, ours := start(c.network, "NCCL_PROTO="+c.ours)
		_, theirs := start(verbs, "NCCL_PROTO="+c.theirs)
		assert.Equal(t, c.agree, Agree("a", ours.Value, "b", theirs.Value) == nil, "%+v", c)
		assert.Equal(t, c.agree, Agree("b", theirs.Value, "a", ours.Value) == nil, "%+v", c)
	}
}

// enabled is NCCL's table from 2.24, for the values that it accepts.
func enabled(raw string) map[string][]string {
	table := map[string][]string{}
	for clause := range strings.SplitSeq(strings.ToLower(raw), ";") {
		prefix, list, scoped := strings.Cut(clause, ":")
		if !scoped {
			list = prefix
		}
		list, excludes := strings.CutPrefix(list, "^")
		for _, collective := range []string{"allreduce", "broadcast", "reduce"} {
			if !scoped || prefix == collective {
				table[collective] = slices.DeleteFunc([]string{"ll", "ll128", "simple"}, func(name string) bool {
					return slices.Contains(strings.Split(list, ","), name) == excludes
				})
			}
		}
	}
	return table
}

func TestNarrowingTakesOutTheUnsafeAndNothingElse(t *testing.T) {
	random, narrowed := rand.New(rand.NewPCG(1, 1)), 0
	list := func() string { return []string{"", "^"}[random.IntN(2)] + Set(1+random.IntN(6)).String() }
	for range 2000 {
		given := list()
		for range random.IntN(3) {
			given += []string{";allreduce:", ";Broadcast:"}[random.IntN(2)] + list()
		}
		n := []Network{tcp, efa}[random.IntN(2)]
		want, possible := enabled(given), true
		for collective, names := range want {
			want[collective] = slices.DeleteFunc(names, func(name string) bool { return named(name)&n.Unsafe != 0 })
			possible = possible && len(want[collective]) > 0
		}
		value, terms := start(n, "NCCL_PROTO="+given)
		require.Equal(t, possible, terms.Refusal == nil, given)
		if possible {
			require.Equal(t, want, enabled(value), given)
			require.Zero(t, parseAsOldNCCL(value)&n.Unsafe, given)
			narrowed++
		}
	}
	assert.Greater(t, narrowed, 500)
}
