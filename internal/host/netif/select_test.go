package netif

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/advice"
	"weft/internal/config"
)

func link(name string, addrs ...string) Link {
	l := Link{Name: name, Running: true, Loopback: name == "lo"}
	for _, addr := range addrs {
		l.Addrs = append(l.Addrs, netip.MustParsePrefix(addr))
	}
	return l
}

func host(more ...Link) []Link {
	return append([]Link{
		link("lo", "127.0.0.1/8", "::1/128"), link("docker0", "172.17.0.1/16"),
		link("eth0", "10.1.0.5/24"), link("eth1", "10.0.0.5/24"), link("eth10", "10.10.0.5/24"),
	}, more...)
}

type outcome struct {
	chosen   []Interface
	warnings []advice.Notice
	err      error
}

func choose(t *testing.T, links []Link, ifname string, more ...string) outcome {
	t.Helper()
	env := config.NewEnvironment(append(more, config.EnvInterfaces+"="+ifname))
	s, warnings, err := config.Load(env.Lookup)
	require.NoError(t, err)
	chosen, choiceWarnings, err := Select(links, s, func(name string) ([]netip.Addr, error) {
		if name == "head" {
			return []netip.Addr{netip.MustParseAddr("::ffff:10.10.0.1")}, nil
		}
		return nil, errors.New("no such host")
	})
	return outcome{chosen, append(warnings, choiceWarnings...), err}
}

// is checks the choice, and that there is one warning for each fragment.
func (o outcome) is(t *testing.T, want string, fragments ...string) {
	t.Helper()
	require.NoError(t, o.err)
	assert.Equal(t, want, names(keep(o.chosen, func(i Interface) bool { return !i.Spare })))
	require.Len(t, o.warnings, len(fragments))
	for i, fragment := range fragments {
		assert.Contains(t, o.warnings[i].Error(), fragment)
	}
}

func TestAutomaticChoiceFollowsNCCLsGroups(t *testing.T) {
	for _, ifname := range []string{"", "d"} {
		choose(t, host(), ifname).is(t, "eth0,eth1,eth10")
	}
	virbr := link("virbr0", "192.168.122.1/24")
	choose(t, host(link("ib0", "10.9.0.5/24")), "").is(t, "ib0")
	choose(t, append(host()[:2], virbr), "").is(t, "docker0")
	choose(t, append(host()[:1], virbr), "").is(t, "lo")
	choose(t, []Link{virbr}, "").is(t, "virbr0")
	require.ErrorContains(t, choose(t, nil, "").err, "no running interface has an IP address")
}

func TestNamesArePrefixesUnlessExact(t *testing.T) {
	choose(t, host(), "eth1").is(t, "eth1,eth10")
	choose(t, host(), "=eth1").is(t, "eth1")
}

func TestKernelOrderWinsOverTheListsOrder(t *testing.T) {
	choose(t, host(), "^lo,docker").is(t, "eth0,eth1,eth10")
	choose(t, host(), "eth1,eth0").is(t, "eth0,eth1,eth10")
}

func TestRepeatedCaretIsReadAsMeant(t *testing.T) {
	choose(t, host(), "^lo,^docker").is(t, "eth0,eth1,eth10", "Write NCCL_SOCKET_IFNAME=^lo,docker")
}

func TestLoopbackBesideOtherInterfacesIsWarnedOf(t *testing.T) {
	choose(t, host(), "^docker0").is(t, "lo,eth0,eth1,eth10", "=^docker0,lo")
	choose(t, host(), "lo,eth0").is(t, "lo,eth0", "==eth0")
	choose(t, host(), "lo").is(t, "lo")
}

func TestMistypedNamesAreReadAsMeant(t *testing.T) {
	for _, ifname := range []string{`"eth0"`, "eth0\r", "eth0 ", "ETH0"} {
		choose(t, host(), ifname).is(t, "eth0", "Write NCCL_SOCKET_IFNAME=eth0")
	}
	choose(t, host(), "eth*").is(t, "eth0,eth1,eth10", "Write NCCL_SOCKET_IFNAME=eth")
	choose(t, host(), "auto").is(t, "eth0,eth1,eth10", "Unset NCCL_SOCKET_IFNAME")
}

func TestAddressInsteadOfNameIsExplained(t *testing.T) {
	require.ErrorContains(t, choose(t, host(), "10.0.0.5").err, "give a name, not an address; 10.0.0.5 is on eth1")
	require.ErrorContains(t, choose(t, host(link("v6", "fd00::5/64")), "fd00::5/64").err, "fd00::5 is on v6")
}

func TestNoMatchGivesTheReasonAndTheCandidates(t *testing.T) {
	for reason, links := range map[string][]Link{
		`there is no interface "eth2"`: host(),
		"eth2 has no IP address":       host(link("eth2")),
		"eth2 is down":                 host(Link{Name: "eth2"}),
	} {
		err := choose(t, links, "eth2").err
		require.ErrorContains(t, err, reason)
		require.ErrorContains(t, err, "Candidates: lo (127.0.0.1), docker0 (172.17.0.1), eth0 (10.1.0.5)")
	}
	require.ErrorContains(t, choose(t, host(), "^lo,docker,eth").err, "excludes them all")
	require.ErrorContains(t, choose(t, host(), "eth0", "NCCL_SOCKET_FAMILY=AF_INET6").err, `eth0 has no address of the family NCCL_SOCKET_FAMILY="AF_INET6"`)
}

func TestCommIDSteersTheAutomaticChoice(t *testing.T) {
	choose(t, host(), "", "NCCL_COMM_ID=10.0.0.1:999").is(t, "eth1")
	choose(t, host(), "", "NCCL_COMM_ID=head:999").is(t, "eth10")
	choose(t, host(link("v6", "fd00::5/64")), "", "NCCL_COMM_ID=[fd00::1]:999").is(t, "v6")
	choose(t, host(), "", "NCCL_COMM_ID=192.0.2.1:999").is(t, "eth0,eth1,eth10")
	choose(t, host(), "", "NCCL_COMM_ID=typo:999").is(t, "eth0,eth1,eth10", "no such host")
	choose(t, host(), "eth0", "NCCL_COMM_ID=10.0.0.1:999").is(t, "eth0")
}

func TestAddressOfAnInterface(t *testing.T) {
	links := host(link("dual", "fe80::1/64", "fd00::5/64", "10.2.0.5/24"), link("bare", "fe80::2/64"), link("zero", "169.254.0.5/16", "fd01::5/64"))
	for given, want := range map[string]string{
		"lo ": "127.0.0.1", "lo AF_INET6": "::1", "dual ": "10.2.0.5", "dual AF_INET6": "fd00::5",
		"bare ": "fe80::2%bare", "zero ": "fd01::5", "zero AF_INET": "169.254.0.5",
	} {
		ifname, family, _ := strings.Cut(given, " ")
		got := choose(t, links, ifname, "NCCL_SOCKET_FAMILY="+family)
		got.is(t, ifname)
		assert.Equal(t, want, got.chosen[0].Addr.String())
	}
}

func TestLinkLocalInterfacesComeLast(t *testing.T) {
	links := []Link{veth(link("veth1", "fe80::1/64")), link("eth0", "fd00::5/64"), link("eth1", "10.0.0.5/24")}
	choose(t, links, "").is(t, "eth1,eth0")
	choose(t, links, "veth,eth").is(t, "eth1,eth0,veth1")
	choose(t, append([]Link{link("eth2", "169.254.0.5/16")}, links...), "").is(t, "eth1,eth0,eth2")
	choose(t, links[:1], "").is(t, "veth1")
}

func TestAnInterfaceThatWasAskedForAndCannotBeUsed(t *testing.T) {
	down := link("eth2", "10.2.0.5/24")
	down.Running = false
	choose(t, host(down), "=eth0,eth2").is(t, "eth0", "eth2 is down, so the job starts without it. Bring it up with an address, or set NCCL_SOCKET_IFNAME=eth0")
	choose(t, host(down), "eth").is(t, "eth0,eth1,eth10", "eth2 is down")
	choose(t, host(link("eth2")), "eth0,eth2").is(t, "eth0", "eth2 has no IP address")
	choose(t, host(Link{Name: "eth2"}), "eth").is(t, "eth0,eth1,eth10")
	choose(t, host(), "eth0,bond0").is(t, "eth0")
}

func TestAFilterThatMatchesNothingSuggestsTheNearest(t *testing.T) {
	for typed, wanted := range map[string]string{
		"eht0": "eth0", "eth01": "eth0", "10.0.0.5": "=eth1", "10.10.0.0/24": "eth10", "etg": "eth0,eth1,eth10", "dockr0": "eth0",
		"^lo,docker,eth": "eth0,eth1,eth10",
	} {
		cure := advice.From(advice.Interface, choose(t, host(), typed).err).Cure
		assert.Equal(t, advice.Set(config.EnvInterfaces, wanted), cure, typed)
	}
}
