package plugin

import (
	"errors"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/log"
	"weft/internal/wire"
	"weft/tcp"
)

// host stands in for a machine's hardware and libraries.
type host struct {
	hasRDMA, lacksDriver bool
	// verbs and libfabric are why those do not work.
	verbs, libfabric error
	// fabric is the provider that works besides tcp, and fallbacks are those that do not.
	fabric    string
	fallbacks []string
}

// openers adds each back end that is tried to the list.
func (h host) openers(tried *[]string) openers {
	railsOf := func(overTCP bool) []transport.Rail {
		return []transport.Rail{memnet.New(memnet.Options{}).NewRail(transport.RailInfo{KernelRoutes: overTCP})}
	}
	return openers{
		hasRDMA: h.hasRDMA,
		verbs: func() (backend, error) {
			*tried = append(*tried, "verbs")
			return backend{name: "ib"}, h.verbs
		},
		libfabric: func(fabricsOnly bool) (backend, error) {
			*tried = append(*tried, "libfabric")
			switch {
			case h.libfabric != nil:
				return backend{fallbacks: h.fallbacks}, h.libfabric
			case h.fabric != "":
				return backend{name: "ofi", provider: h.fabric, rails: railsOf(false), fallbacks: h.fallbacks}, nil
			case fabricsOnly:
				return backend{fallbacks: h.fallbacks}, errors.New("no fabric")
			}
			return backend{name: "ofi", provider: "tcp", rails: railsOf(true), fallbacks: h.fallbacks}, nil
		},
		tcp:         func(standsIn bool) backend { return backend{name: "tcp", rails: railsOf(true), standsIn: standsIn} },
		lacksDriver: func() bool { return h.lacksDriver },
	}
}

func TestChoiceOfBackEnd(t *testing.T) {
	const both, noEFA = "verbs libfabric", "node has hardware for efa, but cannot use it"
	down, missing := errors.New("the port is DOWN"), errors.New("no libfabric.so.1")
	plain, bare := host{verbs: rdma.ErrNoDevices}, host{verbs: rdma.ErrNoDevices, libfabric: missing}
	roce, efa := host{hasRDMA: true}, host{hasRDMA: true, verbs: rdma.ErrNoDevices, fabric: "efa"}
	portDown := host{hasRDMA: true, verbs: down}
	nothingWorks := host{hasRDMA: true, verbs: down, libfabric: missing}
	brokenEFA := host{hasRDMA: true, verbs: rdma.ErrNoDevices, fallbacks: []string{noEFA}}
	slower := func(carrier string) string {
		return hostname() + " has RDMA hardware but uses " + carrier + ", which is much slower: the port is DOWN"
	}
	for name, c := range map[string]struct {
		host                            host
		env                             string
		tried, chosen, warning, failure string
		standsIn                        bool
	}{
		"verbs comes first":        {host: roce, tried: "verbs", chosen: "ib"},
		"even with a provider":     {host: roce, env: "FI_PROVIDER=tcp", tried: "verbs", chosen: "ib"},
		"no hardware":              {host: plain, tried: "verbs", chosen: "tcp"},
		"no hardware or libraries": {host: bare, tried: "verbs", chosen: "tcp"},
		"verbs disabled":           {host: host{hasRDMA: true, verbs: rdma.ErrDisabled, libfabric: missing}, tried: both, chosen: "tcp"},
		"a fabric":                 {host: efa, tried: both, chosen: "ofi"},
		"a fabric, verbs disabled": {host: host{hasRDMA: true, verbs: rdma.ErrDisabled, fabric: "opx"}, tried: both, chosen: "ofi"},
		"a fabric, verbs broken":   {host: host{hasRDMA: true, verbs: down, fabric: "efa"}, tried: both, chosen: "ofi"},

		"verbs broken":            {host: portDown, tried: both, chosen: "tcp", standsIn: true, warning: slower("TCP")},
		"both libraries broken":   {host: nothingWorks, tried: both, chosen: "tcp", standsIn: true, warning: slower("TCP")},
		"fabric broken":           {host: brokenEFA, tried: both, chosen: "tcp", standsIn: true, warning: noEFA},
		"no driver":               {host: host{lacksDriver: true, verbs: rdma.ErrNoDevices}, tried: "verbs", chosen: "tcp", standsIn: true},
		"verbs broken, tcp named": {host: portDown, env: "FI_PROVIDER=tcp", tried: both, chosen: "ofi", warning: slower("tcp")},

		"tcp forced":                {host: efa, env: "NCCL_WEFT_BACKEND=tcp FI_PROVIDER=efa", chosen: "tcp"},
		"ofi forced":                {host: roce, env: "NCCL_WEFT_BACKEND=ofi", tried: "libfabric", chosen: "ofi"},
		"ofi forced, fabric broken": {host: brokenEFA, env: "NCCL_WEFT_BACKEND=ofi", tried: "libfabric", chosen: "ofi", warning: noEFA},
		"ofi forced and missing":    {host: bare, env: "NCCL_WEFT_BACKEND=ofi", tried: "libfabric", failure: "no libfabric.so.1"},
		"ib forced":                 {host: roce, env: "NCCL_WEFT_BACKEND=ib", tried: "verbs", chosen: "ib"},
		"ib forced and broken": {
			host: portDown, env: "NCCL_WEFT_BACKEND=ib", tried: "verbs", failure: "NCCL_WEFT_BACKEND=ib, but verbs cannot be used: the port is DOWN",
		},

		"provider named":             {host: plain, env: "FI_PROVIDER=tcp", tried: both, chosen: "ofi"},
		"endpoint named":             {host: plain, env: "NCCL_WEFT_OFI_ENDPOINT=msg", tried: both, chosen: "ofi"},
		"transfer named":             {host: plain, env: "NCCL_WEFT_OFI_TRANSFER=write", tried: both, chosen: "ofi"},
		"all left to weft":           {host: plain, env: "FI_PROVIDER=auto NCCL_WEFT_OFI_ENDPOINT=auto NCCL_WEFT_OFI_TRANSFER=auto", tried: "verbs", chosen: "tcp"},
		"a fabric left out":          {host: plain, env: "FI_PROVIDER=^psm3", tried: "verbs", chosen: "tcp"},
		"tcp left out":               {host: bare, env: "FI_PROVIDER=^tcp", tried: both, failure: "no libfabric.so.1"},
		"provider named and missing": {host: bare, env: "FI_PROVIDER=efa", tried: both, failure: "no libfabric.so.1"},
		"provider named, both broken": {
			host: nothingWorks, env: "FI_PROVIDER=efa", tried: both,
			failure: "neither verbs nor libfabric works. Verbs: the port is DOWN. Libfabric: no libfabric.so.1",
		},
	} {
		t.Run(name, func(t *testing.T) {
			settings, _, err := config.Load(config.NewEnvironment(strings.Fields(c.env)).Lookup)
			require.NoError(t, err)
			var warnings, tried []string
			p := New(func(level log.Level, line string) {
				if level == log.Warn {
					warnings = append(warnings, line)
				}
			})
			chosen, err := p.prefer(settings, c.host.openers(&tried))
			if c.failure != "" {
				require.EqualError(t, err, c.failure)
			} else {
				require.NoError(t, err)
			}
			assert.Equal(t, c.chosen, chosen.name)
			assert.Equal(t, c.standsIn, chosen.standsIn)
			assert.Equal(t, c.tried, strings.Join(tried, " "))
			assert.Equal(t, c.warning, strings.Join(warnings, "\n"))
		})
	}
}

func TestProtocolMessagesNameTheNetwork(t *testing.T) {
	assert.Equal(t, "tcp", transportName(tcp.Open(tcp.Config{Interfaces: []netif.Interface{{Name: "eth0"}}})[0].Info()))
	assert.Equal(t, "efa", transportName(transport.RailInfo{Transport: "ofi/efa/rdm/write"}))
}

func settingsOf(t *testing.T, env string) config.Settings {
	settings, _, err := config.Load(config.NewEnvironment(strings.Fields(env)).Lookup)
	require.NoError(t, err)
	return settings
}

func TestSettingsThatForbidTCPBehindRDMA(t *testing.T) {
	for env, allowed := range map[string]bool{
		"": true, "FI_PROVIDER=^psm3": true, "FI_PROVIDER=efa,tcp": true, "NCCL_WEFT_FAILOVER=0": true,
		"NCCL_WEFT_BACKEND=ib": false, "NCCL_WEFT_BACKEND=ofi": false, "FI_PROVIDER=efa": false, "FI_PROVIDER=^tcp": false,
	} {
		assert.Equal(t, allowed, allowsTCP(settingsOf(t, env)), env)
	}
}

func TestTCPRailsComeLastAndNarrowNothing(t *testing.T) {
	b := backend{name: "ib", lastResort: tcp.Open(tcp.Config{Interfaces: []netif.Interface{{Name: "eth0"}, {Name: "eth1"}}, Fallback: true})}
	for i := range wire.MaxListedRails {
		b.rails = append(b.rails, memnet.New(memnet.Options{}).NewRail(transport.RailInfo{Name: strconv.Itoa(i), Transport: "ib/RoCE"}))
	}
	for env, standbys := range map[string]int{"": wire.MaxListedRails - 1, "NCCL_WEFT_FAILOVER=0": 2} {
		plan, err := b.planDevices(settingsOf(t, env), 0)
		require.NoError(t, err)
		require.Len(t, plan.specs, len(b.rails))
		for _, spec := range plan.specs {
			require.Len(t, spec.Standbys, standbys)
			assert.Equal(t, b.lastResort, spec.Standbys[standbys-2:])
		}
		assert.Zero(t, New(nil).newProtocols(settingsOf(t, env), plan).network.Unsafe)
	}
}

func TestAHostThatStandsInPromisesWhatRDMAHostsDo(t *testing.T) {
	for _, standsIn := range []bool{false, true} {
		b := backend{name: "tcp", rails: tcp.Open(tcp.Config{Interfaces: []netif.Interface{{Name: "eth0"}}}), standsIn: standsIn}
		plan, err := b.planDevices(settingsOf(t, ""), 0)
		require.NoError(t, err)
		assert.Equal(t, standsIn, plan.specs[0].Grouped)
		assert.Equal(t, standsIn, New(nil).newProtocols(settingsOf(t, ""), plan).network.Unsafe == 0)
	}
}
