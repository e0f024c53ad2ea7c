package doctor_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"weft/internal/host/netif"
	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo/topotest"
	"weft/internal/tool/doctor/probe"
)

// first puts a link before the others. Its name may end in " down".
func first(name string, addrs ...string) func(*probe.Facts) {
	return func(f *probe.Facts) {
		name, isDown := strings.CutSuffix(name, " down")
		link := netif.Link{Name: name, Index: 99, Running: !isDown}
		for _, addr := range addrs {
			link.Addrs = append(link.Addrs, netip.MustParsePrefix(addr))
		}
		f.Links = slices.Insert(f.Links, 1, link)
	}
}

func TestAddressesOnWhichAJobCannotStart(t *testing.T) {
	const problem, warning = "problem bootstrap", "warning bootstrap"
	onlyIPv6 := func(f *probe.Facts) {
		f.Links = f.Links[:1]
		first("eth0", "fd00::5/64")(f)
		first("tun6", "fe80::9/64")(f)
	}
	besideTheDefaultRoute := func(addr string) func(*probe.Facts) {
		return func(f *probe.Facts) { f.Links[3].DefaultRoute = true; first("dpu0", addr)(f) }
	}
	resolvesTo := func(addr string) func(*probe.Facts) {
		return func(f *probe.Facts) { f.CommIDAddrs = []netip.Addr{netip.MustParseAddr(addr)} }
	}
	runCases(t, nil, []hostCase{
		{name: "a BMC's link", facts: first("enx02", "169.254.3.1/24"), findings: problem, output: texts("Set NCCL_SOCKET_IFNAME=eth0,eth1,eth10")},
		{name: "a NIC that got no lease", facts: first("eno1", "169.254.7.7/16"), findings: warning, output: texts("no router forwards")},
		{name: "the same, asked for", env: "NCCL_SOCKET_IFNAME=eno1", facts: first("eno1", "169.254.7.7/16")},
		{name: "a link-local address before the NIC's own", facts: func(f *probe.Facts) {
			f.Links = f.Links[:1]
			first("eth0", "169.254.7.7/16", "10.9.0.5/24")(f)
		}, findings: warning, output: texts("Remove 169.254.7.7 from eth0")},
		{name: "a link to a DPU", facts: besideTheDefaultRoute("192.168.100.1/30"), findings: warning, output: texts("Set NCCL_SOCKET_IFNAME==eth1")},
		{name: "that link, asked for", env: "NCCL_SOCKET_IFNAME=dpu0", facts: besideTheDefaultRoute("192.168.100.1/30")},
		{name: "a subnet for many hosts", facts: besideTheDefaultRoute("192.168.100.1/24")},
		{name: "a tunnel before the NIC", facts: onlyIPv6, findings: problem, output: texts("will use tun6 fe80::9%tun6", "Set NCCL_SOCKET_IFNAME=eth0")},
		{name: "IPoIB without an address", facts: first("ib0", "fe80::9/64"), findings: problem, output: texts("will use ib0")},
		{name: "a bridge of libvirt's", facts: first("virbr0", "192.168.122.1/24"), findings: warning, output: texts("before 2.28 will use virbr0")},
		{name: "a link that is down", facts: first("eno1 down", "10.7.0.5/24"), findings: warning, output: texts("eno1 10.7.0.5, which is down")},
		{name: "the same under RCCL", files: layers{topotest.AMDGPU.At(onBus + "05.0")}, facts: first("eno1 down", "10.7.0.5/24"), findings: problem},
		{name: "NCCL_COMM_ID on such a link", env: "NCCL_COMM_ID=10.7.0.1:5000", facts: first("eno1 down", "10.7.0.5/24"), findings: problem},
		{name: "a host name for loopback", env: "NCCL_COMM_ID=node1:5000", facts: resolvesTo("127.0.1.1"), findings: problem},
		{name: "loopback on purpose", env: "NCCL_COMM_ID=127.0.0.1:5000", findings: warning, output: texts("this host only")},
		{name: "an empty NCCL_COMM_ID", env: "NCCL_COMM_ID=", findings: problem, output: texts("unset NCCL_COMM_ID")},
	})
}

func TestNICsThatWereAskedFor(t *testing.T) {
	onTCP := func(f *probe.Facts) { first("eth2 down")(f); f.Weft.Startup.Backend = "tcp" }
	runCases(t, nil, []hostCase{
		{name: "down", env: "NCCL_SOCKET_IFNAME==eth0,eth2", facts: onTCP, findings: "warning interface", output: texts("eth2 is down")},
		{name: "gone", env: "NCCL_SOCKET_IFNAME==eth0,eth2", findings: "warning interface", output: texts(`there is no "eth2"`)},
		{name: "down in a group", env: "NCCL_WEFT_RAILS=eth0+eth2", facts: onTCP, findings: "warning rails", output: texts("eth2 is down")},
	})
}

func infiniBandNIC(device, place string, keys ...string) systree.Files {
	files := addressedNIC(device, place)
	for name, content := range map[string]string{"link_layer": "InfiniBand", "lid": "0x1"} {
		files["/sys/class/infiniband/"+device+"/ports/1/"+name] = content
	}
	for index, key := range keys {
		files[fmt.Sprintf("/sys/class/infiniband/%s/ports/1/pkeys/%d", device, index)] = key
	}
	return files
}

func TestPortsThatDiffer(t *testing.T) {
	rate := func(device, gbps string) systree.Files { return portFile(device, "rate", gbps+" Gb/sec") }
	speeds := func(mbps int) func(*probe.Facts) {
		return func(f *probe.Facts) {
			f.SpeedsMbps, f.Weft.Devices = map[string]int{"eth0": mbps, "eth1": 100_000}, []probe.Device{{Name: "eth0"}, {Name: "eth1"}}
		}
	}
	const mixed = "warning mixed-speeds"
	runCases(t, layers{addressedNIC("mlx5_0", onBus+"03.0"), addressedNIC("mlx5_1", onBus+"04.0"), addressedNIC("mlx5_2", onBus+"05.0")}, []hostCase{
		{name: "one slow", files: layers{rate("mlx5_0", "25")}, findings: mixed, output: texts("mlx5_0:1: Ethernet 25 Gb/s", "NCCL_IB_HCA==mlx5_1,mlx5_2")},
		{name: "one fast", files: layers{rate("mlx5_0", "600")}, findings: mixed, output: texts("NCCL_IB_HCA==mlx5_1,mlx5_2")},
		{name: "a speed that is hidden", files: layers{rate("mlx5_0", "0")}},
		{name: "link types", files: layers{portFile("mlx5_2", "link_layer", "InfiniBand")}, findings: "warning mixed-links", output: texts("NCCL_IB_HCA==mlx5_0,mlx5_1")},
		{name: "interfaces", env: "NCCL_IB_DISABLE=1", facts: speeds(1000), findings: mixed, output: texts("NCCL_SOCKET_IFNAME==eth1")},
		{name: "equal interfaces", env: "NCCL_IB_DISABLE=1", facts: speeds(100_000)},
	})
}

func TestPortsThatAJobWouldMiss(t *testing.T) {
	const missed, cure = "warning port", "NCCL_IB_HCA==mlx5_ib0"
	down := func(more ...systree.Files) layers { return append(more, portFile("mlx5_ib1", "state", "1: DOWN")) }
	runCases(t, layers{infiniBandNIC("mlx5_ib0", onBus+"03.0"), infiniBandNIC("mlx5_ib1", onBus+"04.0")}, []hostCase{
		{name: "never cabled", files: down()},
		{name: "the same, with a prefix for all", env: "NCCL_IB_HCA=mlx5", files: down()},
		{name: "with a prefix for its kind", env: "NCCL_IB_HCA=mlx5_ib", files: down(addressedNIC("mlx5_an0", onBus+"05.0")), findings: missed, output: texts(cure)},
		{name: "it has had a link", files: down(portFile("mlx5_ib1", "counters/link_downed", "1")), findings: missed, output: texts("Check the cable", cure)},
		{name: "the same, left out", env: cure, files: down(portFile("mlx5_ib1", "counters/link_downed", "1"))},
		{name: "no subnet manager", files: layers{portFile("mlx5_ib1", "state", "2: INIT")}, findings: missed, output: texts("no subnet manager")},
		{name: "RoCE with an address", files: down(portFile("mlx5_ib1", "link_layer", "Ethernet")), findings: missed},
	})
}

func TestNCCLsOwnVerbsWithoutAPort(t *testing.T) {
	asProfiler := func(f *probe.Facts) {
		f.Weft.Profiler = probe.WeftName
		f.Profiler = new(f.Weft)
	}
	const none = "problem no-port, note plugin"
	nic := addressedNIC("mlx5_0", onBus+"03.0")
	runCases(t, nil, []hostCase{
		{name: "a port", env: "NCCL_NET=IB", files: layers{nic}, facts: asProfiler, findings: "note plugin"},
		{name: "no NIC", env: "NCCL_NET=IB|NCCL_WEFT_BACKEND=tcp", facts: asProfiler, findings: none, output: texts("set NCCL_NET=weft")},
		{name: "turned off", env: "NCCL_NET=ib|NCCL_IB_DISABLE=1", files: layers{nic}, facts: asProfiler, findings: none},
		{name: "down", env: "NCCL_NET=IB", files: layers{nic, portFile("mlx5_0", "state", "1: DOWN")}, facts: asProfiler, findings: none},
	})
}

func TestPartitionKeys(t *testing.T) {
	const problem = "problem partition-key"
	table := func(keys ...string) layers {
		return layers{infiniBandNIC("mlx5_0", onBus+"03.0", keys...), infiniBandNIC("mlx5_1", onBus+"04.0", keys...)}
	}
	tenant := table("0x7fff", "0x8005", "0x0000", "0x8012")
	runCases(t, nil, []hostCase{
		{name: "the default partition", files: table("0xffff", "0x0000")},
		{name: "a limited member", files: tenant, findings: problem, output: texts("mlx5_0:1, mlx5_1:1: entry 0", "Set NCCL_IB_PKEY=1 ")},
		{name: "the tenant's entry", env: "NCCL_IB_PKEY=3", files: tenant},
		{name: "an empty entry", env: "NCCL_IB_PKEY=2", files: tenant, findings: problem, output: texts("is empty")},
		{name: "a full member's key for the index", env: "NCCL_IB_PKEY=0x8012", files: tenant, findings: "problem malformed", output: texts("Set NCCL_IB_PKEY=3 ")},
		{
			name: "an entry that holds two partitions", env: "NCCL_IB_PKEY=1", files: append(slices.Clone(tenant), portFile("mlx5_1", "pkeys/1", "0x8006")),
			findings: "warning port", output: texts("0x8005 on mlx5_0:1", "Set NCCL_IB_PKEY=3 "),
		},
		{name: "the key for the index", env: "NCCL_IB_PKEY=0x12", files: tenant, findings: problem, output: texts("Set NCCL_IB_PKEY=3 ")},
		{name: "no full member", files: table("0x7fff", "0x8000"), findings: problem, output: texts("Have the subnet manager")},
		{
			name: "an entry that one port lacks", files: append(slices.Clone(tenant), portFile("mlx5_1", "pkeys/1", "0x0000")),
			findings: problem, output: texts("Set NCCL_IB_PKEY=3 "),
		},
		{
			name: "an index on RoCE", env: "NCCL_IB_PKEY=1", files: layers{addressedNIC("mlx5_0", onBus+"03.0"), portFile("mlx5_0", "pkeys/0", "0xffff")},
			findings: problem, output: texts("Set NCCL_IB_PKEY=0 "),
		},
	})
}

func TestValuesOnWhichAJobFails(t *testing.T) {
	const problem, warning = "problem value", "warning value"
	runCases(t, layers{addressedNIC("mlx5_0", onBus+"03.0")}, []hostCase{
		{name: "short timeout", env: "NCCL_IB_TIMEOUT=2", findings: "problem timeout", output: texts("Set NCCL_IB_TIMEOUT=20")},
		{name: "the same without verbs", env: "NCCL_IB_TIMEOUT=2|NCCL_IB_DISABLE=1", findings: "warning mistyped"},
		{name: "good lists", env: "NCCL_ALGO=ring,collnetdirect;allreduce:^tree|NCCL_PROTO=^LL128"},
		{name: "misspelt algorithm", env: "NCCL_ALGO=Rnig,Tree", findings: problem, output: texts("Write NCCL_ALGO=Ring,Tree")},
		{name: "unknown algorithm", env: "NCCL_ALGO=butterfly", findings: problem, output: texts("Unset NCCL_ALGO")},
		{name: "semicolon for a comma", env: "NCCL_ALGO=Ring;Tree", findings: problem, output: texts("Write NCCL_ALGO=Ring,Tree")},
		{name: "no algorithm for a broadcast", env: "NCCL_ALGO=Tree", findings: warning, output: texts("Write NCCL_ALGO=allreduce:Tree")},
		{name: "the same in a longer list", env: "NCCL_ALGO=Tree;allreduce:ring", findings: warning, output: texts("Unset NCCL_ALGO")},
		{name: "an algorithm that the call lacks", env: "NCCL_ALGO=allgather:tree", findings: warning, output: texts("leaves AllGather no")},
		{name: "none for an all-reduce", env: "NCCL_ALGO=PAT", findings: problem, output: texts("Unset NCCL_ALGO")},
		{name: "SHARP, which weft lacks", env: "NCCL_ALGO=allreduce:CollNetDirect|NCCL_COLLNET_ENABLE=1", findings: problem},
		{name: "an algorithm for one host", env: "NCCL_ALGO=NVLS", findings: warning, output: texts("Unset NCCL_ALGO")},
		{name: "no protocol left", env: "NCCL_PROTO=^LL,LL128,Simple", findings: problem, output: texts("Unset NCCL_PROTO")},
		{name: "a size that overflows", env: "NCCL_BUFFSIZE=4294967296", findings: problem},
		{name: "another size with a unit", env: "NCCL_P2P_LL_THRESHOLD=16K", findings: warning, output: texts("Write NCCL_P2P_LL_THRESHOLD=16384")},
		{name: "word for RCCL's switch", env: "RCCL_MSCCL_ENABLE=true", findings: warning, output: texts("Write RCCL_MSCCL_ENABLE=1")},
		{name: "one id for all hosts", env: "NCCL_HOSTID=$(hostname)", findings: problem, output: texts("Unset NCCL_HOSTID")},
		{name: "an id for this host", env: "NCCL_HOSTID=node1"},
		{name: "a protocol that weft has respelt", env: `NCCL_PROTO="Simple"`, facts: func(f *probe.Facts) { f.Weft.Startup.Protocols = "Simple" }},
		{name: "size with a unit", env: "NCCL_BUFFSIZE=8M", findings: problem, output: texts("reads this as 8 bytes", "Write NCCL_BUFFSIZE=8388608")},
		{name: "good numbers", env: "NCCL_BUFFSIZE=0x400000|NCCL_P2P_NET_CHUNKSIZE=-2|NCCL_CROSS_NIC=1 |NCCL_P2P_DISABLE=false|NCCL_MAX_CTAS=010"},
		{name: "word for a switch", env: "NCCL_P2P_DISABLE=true", findings: warning, output: texts("Write NCCL_P2P_DISABLE=1")},
		{name: "bootstrap over no device", env: "NCCL_OOB_NET_ENABLE=1|NCCL_OOB_NET_IFNAME=eht0", findings: problem, output: texts("Set NCCL_OOB_NET_IFNAME=eth0")},
		{name: "the same, turned off", env: "NCCL_OOB_NET_IFNAME=eht0"},
		{name: "a pipe for nccl.conf", facts: func(f *probe.Facts) { f.ConfFailures = []string{"it is a pipe"} }, findings: "problem conf-file"},
		{
			name: "a container's shared memory", files: layers{topotest.GPU.At(onBus + "05.0"), topotest.GPU.At(onBus + "06.0")}, env: "NCCL_IB_DISABLE=1",
			facts: func(f *probe.Facts) { f.FreeSharedMemory = new(uint64(64 << 20)) }, findings: "warning shared-memory",
		},
		{
			name: "shared memory that is full", files: layers{topotest.GPU.At(onBus + "05.0")}, env: "NCCL_IB_DISABLE=1",
			facts: func(f *probe.Facts) { f.FreeSharedMemory = new(uint64(0)) }, findings: "problem shared-memory",
		},
	})
}

func graphFile(channel string) systree.Files {
	return systree.Files{"/etc/graph.xml": `<graphs version="1">
<graph id="0" pattern="4" crossnic="0" nchannels="1" speedintra="20" speedinter="20" typeintra="NVL" typeinter="PIX" samechannels="1">
<channel>` + channel + `</channel></graph></graphs>`}
}

func TestGraphFiles(t *testing.T) {
	const env, problem, both = "NCCL_GRAPH_FILE=/etc/graph.xml", "problem graph-file", `<gpu dev="0"/><gpu dev="0x1"/>`
	edited := func(before, after string) layers {
		return layers{{"/etc/graph.xml": strings.Replace(graphFile(both)["/etc/graph.xml"], before, after, 1)}}
	}
	cases := []hostCase{
		{name: "one that fits", files: layers{graphFile(`<net dev="0"/>` + both)}, output: texts("rings and trees from NCCL_GRAPH_FILE=")},
		{name: "more GPUs", files: layers{graphFile(both + `<gpu dev="3"/>`)}, findings: problem, output: texts("for 4 GPUs and this host has 2", "Unset NCCL_GRAPH_FILE")},
		{name: "fewer GPUs", files: layers{graphFile(`<gpu dev="0"/>`)}, findings: "warning value"},
		{name: "more NICs", files: layers{graphFile(`<net dev="1"/>` + both)}, findings: problem, output: texts("network device 1")},
		{name: "some of the GPUs", files: layers{graphFile(`<gpu dev="1"/>`)}, findings: "warning value"},
		{name: "a GPU twice", files: layers{graphFile(both + `<gpu dev="1"/>`)}, findings: problem, output: texts("GPU 1 twice")},
		{name: "a channel that lacks a GPU", files: layers{graphFile(both + `</channel><channel><gpu dev="0"/>`)}, findings: problem},
		{name: "too few channels", files: edited(`nchannels="1"`, `nchannels="2"`), findings: problem, output: texts("nchannels")},
		{name: "too many channels", files: layers{graphFile(both + strings.Repeat("</channel><channel>"+both, 64))}, findings: problem, output: texts("holds 64")},
		{name: "an empty file", files: layers{{"/etc/graph.xml": ""}}},
		{name: "missing", findings: problem, output: texts("no such file")},
		{name: "a topology file", files: layers{{"/etc/graph.xml": `<system version="1"/>`}}, findings: problem, output: texts(`not "graphs"`)},
		{name: "a lost attribute", files: edited(` crossnic="0"`, ""), findings: problem, output: texts("lacks crossnic")},
		{name: "a declaration", files: edited("", `<?xml version="1.0"?>`), findings: problem, output: texts("an XML declaration")},
	}
	for i := range cases {
		cases[i].env, cases[i].facts = env, func(f *probe.Facts) { f.GraphFile = "/etc/graph.xml" }
	}
	cases = append(cases, hostCase{name: "a snapshot of release 0.2.0, which saved none", env: env}, hostCase{
		name: "a job with one of the GPUs", env: env, files: layers{graphFile(both)}, findings: "warning value",
		facts: func(f *probe.Facts) { f.GraphFile, f.VisibleGPUs = "/etc/graph.xml", 1 },
	})
	runCases(t, layers{topotest.GPU.At(onBus + "05.0"), topotest.GPU.At(onBus + "06.0")}, cases)
}
