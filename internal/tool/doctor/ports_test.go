package doctor_test

import (
	"testing"

	"weft/internal/host/sysroot/systree"
	"weft/internal/tool/doctor/probe"
)

const onBus = "pci0000:00/0000:00:"

// fellBack is the plugin's log when the cause is one that doctor finds too.
func fellBack(cause string) func(*probe.Facts) {
	return func(f *probe.Facts) { f.Weft.Warnings = []string{"node1 has RDMA hardware but uses tcp: " + cause} }
}

func TestDeviceLists(t *testing.T) {
	const mistyped, hca = "warning mistyped", "NCCL_IB_HCA="
	var four layers
	for i, device := range []string{"mlx5_0", "mlx5_1", "mlx5_2", "mlx5_10"} {
		four = append(four, addressedNIC(device, onBus+[]string{"03.0", "04.0", "05.0", "06.0"}[i]))
	}
	const hostHas = ". This host has mlx5_0, mlx5_1, mlx5_2, mlx5_10"
	play(t, four, []scene{
		{name: "H1", env: hca + "mlx5", words: says("mlx5_0:1 Ethernet, 400 Gb/s, MTU 4096", "mlx5_10:1 Ethernet")},
		{name: "H2", env: hca + "mlx5_1", findings: "warning port", words: says("also selects mlx5_10:1", "NCCL_IB_HCA==mlx5_1")},
		{name: "H3", env: hca + "=mlx5_1:1", words: says("mlx5_0:1 mlx5_2:1 mlx5_10:1 left out")},
		{name: "H4", env: hca + "^mlx5_1", words: says("mlx5_1:1 mlx5_10:1 left out")},
		{name: "H5", env: hca + "=mlx5_0,=mlx5_1", findings: mistyped, words: says("Write NCCL_IB_HCA==mlx5_0,mlx5_1")},
		{name: "H6", env: hca + "^mlx5_0,^mlx5_2", findings: mistyped, words: says("Write NCCL_IB_HCA=^mlx5_0,mlx5_2")},
		{name: "H7", env: hca + "mlx5_0,,mlx5_2,", words: says("mlx5_1:1 mlx5_10:1 left out")},
		{name: "H8", env: hca + "mlx5_0, mlx5_2", findings: mistyped, words: says("the space")},
		{name: "H9", env: hca + "mlx5_0:1\r", words: says("mlx5_0:1 Ethernet")},
		{name: "H10", env: hca + "mlx5_0\r", findings: mistyped, words: says("carriage return")},
		{name: "H11", env: hca + `"mlx5_0,mlx5_2"`, findings: mistyped, words: says("the quotes")},
		{name: "H12", env: hca + "mlx5_*", findings: mistyped, words: says("Write NCCL_IB_HCA=mlx5_")},
		{name: "H13", env: hca + "mlx5_2,mlx5_0", words: says("RDMA ports mlx5_0:1")},
		{name: "H14", env: hca + "mlx5_0:1:0:1", words: says("mlx5_0:1 Ethernet")},
		{
			name: "H15", env: hca + "rdma0", findings: "problem no-port", words: says(hostHas),
			facts: fellBack(`NCCL_IB_HCA="rdma0" matches nothing: there is no device "rdma0"` + hostHas),
		},
		{name: "H15 beside EFA", env: hca + "rdma0", findings: "warning no-port"},
		{name: "H16", env: hca + "ens_mlx5_0", facts: onTCP, findings: "problem no-port, problem fallback", words: says("its device is mlx5_0")},
		{name: "H17", env: hca + "mlx5_0,mlx5_2", files: layers{portFile("mlx5_2", "state", "2: INIT")}, findings: "warning port", words: says("no subnet manager")},
		{name: "G10", files: layers{gids("mlx5_2", "")}, words: says("mlx5_2:1 left out: its GID table is empty")},
		{
			name: "unequal MTUs", findings: "warning mtu, note mtu", words: says("mlx5_0 has 4096, mlx5_1 has 1024", "ens_mlx5_1 of mlx5_1:1 has MTU 1500"),
			files: layers{{"/sys/class/net/ens_mlx5_1/mtu": "1500"}},
			facts: func(f *probe.Facts) { f.Libraries.Devices["mlx5_1"] = probe.VerbsDevice{MTU: map[int]int{1: 1024}} },
		},
	})
}

func TestGIDTables(t *testing.T) {
	const ll1, ll2, v1, v2, noPort = "fe80::1 v1", "fe80::1 v2", "10.0.0.5 v1", "10.0.0.5 v2", "problem no-port, problem fallback"
	table := func(entries ...string) layers { return layers{gids("mlx5_0", entries...)} }
	vlan, flapped := table(ll1, ll2, v1, v2, "10.1.0.5 v1", "10.1.0.5 v2"), table(ll1, ll2, v1, "", v2)
	play(t, layers{roceNIC("mlx5_0", onBus+"03.0")}, []scene{
		{name: "G1", files: table(ll1, ll2, v1, v2), words: says("GID 10.0.0.5 at index 3")},
		{name: "G2", files: table(ll2, v2), words: says("at index 1")},
		{name: "G3", files: table("", "", "", "", ll1, ll2, v1, v2), words: says("at index 7")},
		{name: "G4", files: table("", "", "", "", "", "", v1, v2, ll1, ll2), words: says("at index 7")},
		{name: "G5", files: table(ll1, ll2, "fd00::5 v1", "fd00::5 v2"), words: says("fd00::5 at index 3")},
		{name: "G6", files: table(ll1, ll2, "fd00::5 v1", "fd00::5 v2", v1, v2), words: says("GID 10.0.0.5 at index 5")},
		{name: "G7", files: vlan, words: says("passing over 10.1.0.5 at index 5")},
		{name: "G8", env: "NCCL_IB_ADDR_RANGE=10.9.0.0/16", files: vlan, facts: onTCP, findings: noPort, words: says("no address in that range")},
		{name: "G9", files: table(ll1, ll2), findings: "warning port", words: says("has no IP address", "cure Give it an address")},
		{name: "G11", files: flapped, words: says("at index 4")},
		{name: "G12", env: "NCCL_IB_GID_INDEX=3", files: flapped, facts: onTCP, findings: noPort, words: says("entry 3 is empty", "cure Unset the variable")},
		{name: "G13", env: "NCCL_IB_GID_INDEX=3", files: append(table(ll1), portFile("mlx5_0", "link_layer", "InfiniBand")), words: says("InfiniBand, 400 Gb/s")},
	})
}

func TestFaultsThatAHostShows(t *testing.T) {
	warns := func(line string) func(*probe.Facts) { return func(f *probe.Facts) { f.Weft.Warnings = []string{line} } }
	limited := func(locked, files string) layers { return layers{{"/proc/self/limits": limits(locked, files)}} }
	play(t, layers{addressedNIC("mlx5_0", onBus+"03.0")}, []scene{
		{name: "F1 libibverbs", findings: "problem verbs", words: says("rdma-core does not load", "cure Install the package"), facts: func(f *probe.Facts) {
			f.Libraries.Verbs.Error = "cannot load libibverbs.so.1. Install the package"
			onTCP(f)
		}},
		{name: "F2 provider", findings: "problem verbs", words: says("no provider library"), facts: func(f *probe.Facts) {
			f.Libraries.Devices["mlx5_0"] = probe.VerbsDevice{Error: "libibverbs has no provider library"}
			onTCP(f)
		}},
		{
			name: "F2 node", files: layers{{"/dev/infiniband/umlx5_0": systree.Link("gone")}}, findings: "problem verbs",
			words: says("cure Pass the device into the container"), facts: func(f *probe.Facts) { *f = probe.Facts{} },
		},
		{name: "F6", files: layers{portFile("mlx5_0", "counters/link_downed", "100")}, findings: "warning flaps", words: says("100 times")},
		{name: "F6 interface", files: layers{{"/sys/class/net/eth1/carrier_down_count": "100"}}, findings: "warning flaps", words: says("eth1 has lost")},
		{name: "F10 64 KiB", files: limited("65536", "524288"), findings: "problem memlock", words: says("only 64 KiB", "Docker", "systemd", "Slurm")},
		{name: "F10 8 MiB", files: limited("8388608", "524288"), findings: "problem memlock", words: says("only 8 MiB")},
		{name: "F10 on TCP", env: "NCCL_IB_DISABLE=1", files: limited("65536", "524288"), words: says("only RDMA needs it")},
		{name: "F11", files: limited("unlimited", "1024"), findings: "warning descriptors", words: says("1024 open files")},
		{name: "F18", findings: "problem fallback", words: says("single_node_vni"), facts: warns("node1 has hardware for cxi, but cannot use it: --network=single_node_vni")},
		{name: "F20", env: "NCCL_IB_DISABLE=1|NCCL_WEFT_PORT_RANGE=50000-50001", findings: "warning port-range", words: says("Widen it to 4 ports")},
		{name: "any other warning", findings: "warning start-up", words: says("evidence odd cure Set X"), facts: warns("odd. Set X")},
	})
}
