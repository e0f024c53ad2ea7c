package doctor_test

import (
	"fmt"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo/topotest"
	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/doctor/snapshot"
)

type layers = []systree.Files

// hostCase is a host, and what doctor must report of it.
type hostCase struct {
	name  string
	env   string // assignments, split at |
	files layers
	facts func(*probe.Facts)
	// findings has the severity and ID of every finding, and output some of what is printed.
	findings string
	output   []string
}

func texts(words ...string) []string { return words }

// runCases checks each host, and then its snapshot, which must give the same report.
func runCases(t *testing.T, base layers, cases []hostCase) {
	t.Helper()
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			files := systree.Files{"/proc/self/limits": limits("unlimited", "524288")}
			for _, layer := range slices.Concat(base, c.files) {
				maps.Copy(files, layer)
			}
			root, facts := systree.Build(t, files), healthyFacts(c.env)
			if c.facts != nil {
				c.facts(&facts)
			}
			report := doctor.Check(root, facts)
			c.check(t, report)

			name := filepath.Join(t.TempDir(), "host.tar.gz")
			_, err := doctor.Save(name, root, facts)
			require.NoError(t, err)
			saved, release, err := snapshot.Open(name)
			require.NoError(t, err)
			defer release()
			facts, err = probe.Saved(saved, nil)
			require.NoError(t, err)
			assert.Equal(t, report, doctor.Check(saved, facts), "the snapshot gives another report")
		})
	}
}

func (c hostCase) check(t *testing.T, report doctor.Report) {
	t.Helper()
	var found []string
	for _, f := range report.Findings {
		found = append(found, fmt.Sprintf("%s %s", f.Severity, f.ID))
		assert.NotEmpty(t, f.Evidence, f.Title)
		assert.NotEmpty(t, f.Cure, f.Title)
	}
	text := report.Text(false)
	assert.Equal(t, c.findings, strings.Join(found, ", "), text)
	for _, word := range c.output {
		assert.Contains(t, strings.Join(strings.Fields(text), " "), word)
	}
}

func healthyFacts(assignments string) probe.Facts {
	env := config.NewEnvironment(strings.Split("NCCL_NET_PLUGIN=weft|"+assignments, "|"))
	weft := probe.Plugin{Asked: "libnccl-net-weft.so", Path: "/usr/lib/libnccl-net-weft.so", Name: "weft", Devices: []probe.Device{{Name: "eth0"}}}
	facts := probe.Facts{
		Host: "node1", Probed: true, Env: env, Weft: weft, Searched: []probe.Plugin{weft},
		Libraries: probe.Libraries{Devices: map[string]probe.VerbsDevice{"mlx5_0": {MTU: map[int]int{1: 4096}, DMABuf: unix.EBADF}}},
	}
	for i, link := range []string{"lo 127.0.0.1/8", "docker0 172.17.0.1/16", "eth0 10.9.0.5/24", "eth1 10.0.0.5/24", "eth10 10.0.10.5/24"} {
		name, address, _ := strings.Cut(link, " ")
		facts.Links = append(facts.Links, netif.Link{
			Name: name, Index: i + 1, MTU: 1500, Running: true, Loopback: name == "lo", Addrs: []netip.Prefix{netip.MustParsePrefix(address)},
		})
	}
	return facts
}

// onTCP is what the plugin records when it cannot use verbs.
var onTCP = notes(advice.Notice{Kind: advice.NoVerbs, Text: "node1 has RDMA hardware but uses tcp"})

func notes(notice advice.Notice) func(*probe.Facts) {
	return func(f *probe.Facts) { f.Weft.Startup.Notices = []advice.Notice{notice} }
}

func limits(locked, files string) string {
	return fmt.Sprintf("Max open files            1024                 %s               files\nMax locked memory         %[2]s            %[2]s            bytes\n", files, locked)
}

func portFile(device, name, content string) systree.Files {
	return systree.Files{"/sys/class/infiniband/" + device + "/ports/1/" + name: content}
}

// roceNIC has one active port and no address.
func roceNIC(device, place string) systree.Files {
	files := topotest.ConnectX.At(place, device)
	for name, content := range map[string]string{"state": "4: ACTIVE", "link_layer": "Ethernet", "rate": "400 Gb/sec (4X NDR)"} {
		maps.Copy(files, portFile(device, name, content))
	}
	files["/sys/class/infiniband_verbs/u"+device+"/ibdev"], files["/dev/infiniband/u"+device] = device, ""
	return files
}

// gids writes a table. An entry is an address and a RoCE version, or empty for a hole.
func gids(device string, entries ...string) systree.Files {
	files := systree.Files{}
	for i, entry := range entries {
		addr := netip.IPv6Unspecified()
		if address, version, filled := strings.Cut(entry, " "); filled {
			addr = netip.AddrFrom16(netip.MustParseAddr(address).As16())
			maps.Copy(files, portFile(device, fmt.Sprint("gid_attrs/types/", i), "RoCE "+version))
			maps.Copy(files, portFile(device, fmt.Sprint("gid_attrs/ndevs/", i), "ens_"+device))
		}
		maps.Copy(files, portFile(device, fmt.Sprint("gids/", i), addr.StringExpanded()))
	}
	return files
}

func addressedNIC(device, place string) systree.Files {
	files := roceNIC(device, place)
	maps.Copy(files, gids(device, "10.0.0.5 v2"))
	return files
}
