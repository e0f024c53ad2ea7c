package doctor_test

import (
	"testing"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/sysroot/systree"
	"weft/internal/preflight"
	"weft/internal/tool/doctor/probe"
)

const onBus = "pci0000:00/0000:00:"

func TestDeviceLists(t *testing.T) {
	const mistyped, hca = "warning mistyped", "NCCL_IB_HCA="
	var four layers
	for i, device := range []string{"mlx5_0", "mlx5_1", "mlx5_2", "mlx5_10"} {
		four = append(four, addressedNIC(device, onBus+[]string{"03.0", "04.0", "05.0", "06.0"}[i]))
	}
	const hostHas = ". This host has mlx5_0, mlx5_1, mlx5_2, mlx5_10"
	runCases(t, four, []hostCase{
		{name: "prefix of every device", env: hca + "mlx5", output: texts("mlx5_0:1 Ethernet, 400 Gb/s, MTU 4096", "mlx5_10:1 Ethernet")},
		{name: "name that is also a prefix", env: hca + "mlx5_1", findings: "warning port", output: texts("also selects mlx5_10:1", "NCCL_IB_HCA==mlx5_1")},
		{name: "exact name", env: hca + "=mlx5_1:1", output: texts("mlx5_0:1 mlx5_2:1 mlx5_10:1 left out")},
		{name: "exclusion", env: hca + "^mlx5_1", output: texts("mlx5_1:1 mlx5_10:1 left out")},
		{name: "repeated equals sign", env: hca + "=mlx5_0,=mlx5_1", findings: mistyped, output: texts("Write NCCL_IB_HCA==mlx5_0,mlx5_1")},
		{name: "repeated caret", env: hca + "^mlx5_0,^mlx5_2", findings: mistyped, output: texts("Write NCCL_IB_HCA=^mlx5_0,mlx5_2")},
		{name: "spare commas", env: hca + "mlx5_0,,mlx5_2,", output: texts("mlx5_1:1 mlx5_10:1 left out")},
		{name: "space in the list", env: hca + "mlx5_0, mlx5_2", findings: mistyped, output: texts("the space")},
		{name: "carriage return after a port", env: hca + "mlx5_0:1\r", output: texts("mlx5_0:1 Ethernet")},
		{name: "carriage return after a name", env: hca + "mlx5_0\r", findings: mistyped, output: texts("carriage return")},
		{name: "quotes", env: hca + `"mlx5_0,mlx5_2"`, findings: mistyped, output: texts("the quotes")},
		{name: "wildcard", env: hca + "mlx5_*", findings: mistyped, output: texts("Write NCCL_IB_HCA=mlx5_")},
		{name: "PCI order wins", env: hca + "mlx5_2,mlx5_0", output: texts("RDMA ports mlx5_0:1")},
		{name: "rail and plane", env: hca + "mlx5_0:1:0:1", output: texts("mlx5_0:1 Ethernet")},
		{
			name: "unknown device", env: hca + "rdma0", findings: "problem no-port", output: texts(hostHas, "cure Set NCCL_IB_HCA=mlx5_0"),
			facts: onTCP,
		},
		{name: "unknown device beside EFA", env: hca + "rdma0", findings: "warning no-port"},
		{name: "interface name", env: hca + "ens_mlx5_0", facts: onTCP, findings: "problem no-port", output: texts("its device is mlx5_0")},
		{name: "listed port is not active", env: hca + "mlx5_0,mlx5_2", files: layers{portFile("mlx5_2", "state", "2: INIT")}, findings: "warning port", output: texts("no subnet manager")},
		{name: "empty GID table", files: layers{gids("mlx5_2", "")}, output: texts("mlx5_2:1 left out: its GID table is empty")},
		{
			name: "unequal MTUs", findings: "warning mtu, note mtu", output: texts("mlx5_0 has 4096, mlx5_1 has 1024", "ens_mlx5_1 of mlx5_1:1 has MTU 1500"),
			files: layers{{"/sys/class/net/ens_mlx5_1/mtu": "1500"}},
			facts: func(f *probe.Facts) { f.Libraries.Devices["mlx5_1"] = probe.VerbsDevice{MTU: map[int]int{1: 1024}} },
		},
	})
}

func TestGIDTables(t *testing.T) {
	const ll1, ll2, v1, v2, noPort = "fe80::1 v1", "fe80::1 v2", "10.0.0.5 v1", "10.0.0.5 v2", "problem no-port"
	table := func(entries ...string) layers { return layers{gids("mlx5_0", entries...)} }
	vlan, flapped := table(ll1, ll2, v1, v2, "10.1.0.5 v1", "10.1.0.5 v2"), table(ll1, ll2, v1, "", v2)
	runCases(t, layers{roceNIC("mlx5_0", onBus+"03.0")}, []hostCase{
		{name: "IPv4 and RoCE v2 are preferred", files: table(ll1, ll2, v1, v2), output: texts("GID 10.0.0.5 at index 3")},
		{name: "only RoCE v2", files: table(ll2, v2), output: texts("at index 1")},
		{name: "holes before the entries", files: table("", "", "", "", ll1, ll2, v1, v2), output: texts("at index 7")},
		{name: "link-local entries last", files: table("", "", "", "", "", "", v1, v2, ll1, ll2), output: texts("at index 7")},
		{name: "only IPv6", files: table(ll1, ll2, "fd00::5 v1", "fd00::5 v2"), output: texts("fd00::5 at index 3")},
		{name: "both families", files: table(ll1, ll2, "fd00::5 v1", "fd00::5 v2", v1, v2), output: texts("GID 10.0.0.5 at index 5")},
		{name: "VLAN beside the interface", files: vlan, output: texts("passing over 10.1.0.5 at index 5")},
		{name: "no address in the range", env: "NCCL_IB_ADDR_RANGE=10.9.0.0/16", files: vlan, facts: onTCP, findings: noPort, output: texts("no address in that range")},
		{name: "only link-local", files: table(ll1, ll2), findings: "warning port", output: texts("has no IP address", "cure Give it an address")},
		{name: "address moved by a flap", files: flapped, output: texts("at index 4")},
		{name: "fixed index is empty", env: "NCCL_IB_GID_INDEX=3", files: flapped, facts: onTCP, findings: noPort, output: texts("entry 3 is empty", "cure Unset NCCL_IB_GID_INDEX")},
		{name: "InfiniBand ignores the index", env: "NCCL_IB_GID_INDEX=3", files: append(table(ll1), portFile("mlx5_0", "link_layer", "InfiniBand")), output: texts("InfiniBand, 400 Gb/s")},
	})
}

func TestTCPBackEnd(t *testing.T) {
	startedOn := func(backend config.Backend) func(*probe.Facts) {
		return func(f *probe.Facts) {
			f.Weft.Startup = preflight.Startup{Backend: backend, Summary: "back end " + string(backend)}
		}
	}
	noLibraries := func(f *probe.Facts) {
		startedOn("tcp")(f)
		f.Libraries.Libfabric.Error, f.Libraries.Verbs.Error = "no libfabric", "no libibverbs"
	}
	withNIC := layers{addressedNIC("mlx5_0", onBus+"03.0"), {"/proc/self/limits": limits("65536", "524288")}}
	runCases(t, nil, []hostCase{
		{
			name: "needs no library", facts: noLibraries,
			output: texts("back end tcp", "libfabric does not load (TCP does not need it)", "rdma-core does not load (TCP does not need it)"),
		},
		{
			name: "chosen beside an RDMA NIC", env: "NCCL_WEFT_BACKEND=tcp", files: withNIC, facts: noLibraries,
			output: texts(`RDMA ports none: NCCL_WEFT_BACKEND="tcp" turns verbs off`, "only RDMA needs it"),
		},
		{name: "ignores libfabric's tuning", env: "FI_TCP_IFACE=eth1", facts: startedOn("tcp"), findings: "note leftover", output: texts("FI_TCP_IFACE=")},
		{name: "libfabric takes its own tuning", env: "FI_PROVIDER=tcp|FI_TCP_IFACE=eth1", facts: startedOn("ofi")},
	})
}

func TestFaultsThatAHostShows(t *testing.T) {
	limited := func(locked, files string) layers { return layers{{"/proc/self/limits": limits(locked, files)}} }
	runCases(t, layers{addressedNIC("mlx5_0", onBus+"03.0")}, []hostCase{
		{name: "libibverbs is missing", findings: "problem verbs", output: texts("rdma-core does not load", "cure Install the package"), facts: func(f *probe.Facts) {
			f.Libraries.Verbs.Failure = probe.Failure{Error: "cannot load libibverbs.so.1", Cure: advice.Do("Install the package")}
			onTCP(f)
		}},
		{name: "provider is missing", findings: "problem verbs", output: texts("no provider library"), facts: func(f *probe.Facts) {
			f.Libraries.Devices["mlx5_0"] = probe.VerbsDevice{Failure: probe.Failure{Error: "libibverbs has no provider library"}}
			onTCP(f)
		}},
		{
			name: "device node is missing", files: layers{{"/dev/infiniband/umlx5_0": systree.Link("gone")}}, findings: "problem verbs",
			output: texts("cure Pass the device into the container"), facts: func(f *probe.Facts) { *f = probe.Facts{} },
		},
		{name: "flapping port", files: layers{portFile("mlx5_0", "counters/link_downed", "100")}, findings: "warning flaps", output: texts("100 times")},
		{name: "flapping interface", files: layers{{"/sys/class/net/eth1/carrier_down_count": "100"}}, findings: "warning flaps", output: texts("eth1 has lost")},
		{name: "64 KiB of locked memory", files: limited("65536", "524288"), findings: "problem memlock", output: texts("only 64 KiB", "Docker", "systemd", "Slurm")},
		{name: "8 MiB of locked memory", files: limited("8388608", "524288"), findings: "problem memlock", output: texts("only 8 MiB")},
		{name: "locked memory on TCP", env: "NCCL_IB_DISABLE=1", files: limited("65536", "524288"), output: texts("only RDMA needs it")},
		{name: "few descriptors", files: limited("unlimited", "1024"), findings: "warning descriptors", output: texts("1024 open files")},
		{name: "unusable libfabric provider", findings: "problem fallback", output: texts("single_node_vni"), facts: notes(advice.Notice{Kind: advice.NoProvider, Text: "--network=single_node_vni"})},
		{name: "small port range", env: "NCCL_IB_DISABLE=1|NCCL_WEFT_PORT_RANGE=50000-50000", findings: "warning port-range", output: texts("Set NCCL_WEFT_PORT_RANGE=50000-50001")},
		{name: "two ports serve every interface", env: "NCCL_IB_DISABLE=1|NCCL_WEFT_PORT_RANGE=50000-50001", output: texts("eth0 10.9.0.5", "eth1 10.0.0.5")},
		{name: "one port serves verbs", env: "NCCL_WEFT_PORT_RANGE=50000-50000"},
		{
			name: "one port serves EFA", env: "NCCL_WEFT_BACKEND=ofi|NCCL_WEFT_PORT_RANGE=50000-50000",
			facts: func(f *probe.Facts) { f.Weft.Devices = []probe.Device{{Name: "rdmap16s27"}} },
		},
		{name: "any other warning", findings: "warning start-up", output: texts("evidence odd cure Set X"), facts: notes(advice.Notice{Text: "odd", Cure: advice.Set("X", "1")})},
	})
}
