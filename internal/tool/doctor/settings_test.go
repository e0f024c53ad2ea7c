package doctor_test

import (
	"testing"

	"weft/internal/host/netif"
	"weft/internal/tool/doctor/probe"
)

func TestInterfacesForWeftAndForBootstrap(t *testing.T) {
	const fails = "problem bootstrap, warning mistyped"
	runCases(t, nil, []hostCase{
		{name: "unset", output: texts("itself will use eth0 10.9.0.5")},
		{name: "one character", env: "NCCL_SOCKET_IFNAME=l", output: texts("itself will use eth0")},
		{name: "prefix", env: "NCCL_SOCKET_IFNAME=eth1", output: texts("itself will use eth1 ", "eth10 10.0.10.5, MTU 1500")},
		{name: "kernel order", env: "NCCL_SOCKET_IFNAME=eth1,eth0", output: texts("itself will use eth0")},
		{name: "second caret", env: "NCCL_SOCKET_IFNAME=^lo,^docker", findings: fails, output: texts("picks docker0", "Set NCCL_SOCKET_IFNAME=^lo,docker")},
		{name: "second caret on a real NIC", env: "NCCL_SOCKET_IFNAME=^lo,docker,^eth0", findings: "warning mistyped, warning bootstrap", output: texts("picks eth0")},
		{name: "loopback", env: "NCCL_SOCKET_IFNAME=^docker0", findings: "problem bootstrap, warning interface", output: texts("picks lo", "=^docker0,lo")},
		{name: "quotes", env: `NCCL_SOCKET_IFNAME="eth0"`, findings: fails, output: texts("Set NCCL_SOCKET_IFNAME=eth0")},
		{name: "carriage return", env: "NCCL_SOCKET_IFNAME=eth0\r", findings: fails, output: texts(`"eth0\r"`, "Set NCCL_SOCKET_IFNAME=eth0")},
		{name: "trailing space", env: "NCCL_SOCKET_IFNAME=eth0 ", findings: fails},
		{name: "wildcard", env: "NCCL_SOCKET_IFNAME=eth*", findings: fails, output: texts("Set NCCL_SOCKET_IFNAME=eth ")},
		{name: "auto", env: "NCCL_SOCKET_IFNAME=auto", findings: fails, output: texts("Unset NCCL_SOCKET_IFNAME")},
		{name: "capitals", env: "NCCL_SOCKET_IFNAME=ETH0", findings: "problem bootstrap, warning interface", output: texts("Set NCCL_SOCKET_IFNAME=eth0")},
		{name: "address for a name", env: "NCCL_SOCKET_IFNAME=10.0.0.5", findings: "problem interface, problem bootstrap", output: texts("10.0.0.5 is on eth1")},
		{name: "absent interface", env: "NCCL_SOCKET_IFNAME=eth2", findings: "problem interface, problem bootstrap", output: texts(`no interface "eth2"`, "Candidates: lo")},
		{
			name: "no address", env: "NCCL_SOCKET_IFNAME=eth2", findings: "problem interface, problem bootstrap", output: texts("eth2 has no IP address"),
			facts: func(f *probe.Facts) { f.Links = append(f.Links, netif.Link{Name: "eth2", Running: true}) },
		},
		{name: "COMM_ID wins", env: "NCCL_SOCKET_IFNAME=eth0|NCCL_COMM_ID=10.0.10.1:5000", output: texts("itself will use eth10")},
		{name: "COMM_ID elsewhere", env: "NCCL_COMM_ID=10.5.0.1:5000", findings: "problem bootstrap", output: texts("no interface is on the subnet")},
	})
}

func TestNumbersAndNames(t *testing.T) {
	const mistyped = "warning mistyped"
	runCases(t, layers{addressedNIC("mlx5_0", "pci0000:00/0000:00:03.0"), gids("mlx5_0", "fe80::1 v2", "", "", "10.0.0.5 v2")}, []hostCase{
		{name: "automatic GID index", env: "NCCL_IB_GID_INDEX=-1", output: texts("10.0.0.5 at index 3")},
		{name: "list for a GID index", env: "NCCL_IB_GID_INDEX=3,5", findings: mistyped, output: texts("only the leading 3 counts")},
		{name: "quoted GID index", env: `NCCL_IB_GID_INDEX="3"`, findings: mistyped, output: texts("reads this as 0", "Write NCCL_IB_GID_INDEX=3")},
		{name: "hexadecimal traffic class", env: "NCCL_IB_TC=0x6a", output: texts("NCCL_IB_TC=106 (DSCP 26")},
		{name: "traffic class out of range", env: "NCCL_IB_TC=300", facts: onTCP, findings: "problem malformed", output: texts("0-255")},
		{name: "traffic class out of range without verbs", env: "NCCL_IB_TC=300|NCCL_IB_DISABLE=1", findings: "warning malformed"},
		{name: "octal timeout", env: "NCCL_IB_TIMEOUT=022", output: texts("NCCL_IB_TIMEOUT=18", "7.5s for 7 retries")},
		{name: "no timeout", env: "NCCL_IB_TIMEOUT=0", findings: mistyped, output: texts("never report a dead link")},
		{name: "timeout in seconds", env: "NCCL_IB_TIMEOUT=20s", findings: mistyped, output: texts("exponent")},
		{name: "too many retries", env: "NCCL_IB_RETRY_CNT=10", findings: mistyped, output: texts("weft uses 7")},
		{name: "verbs disabled by a number", env: "NCCL_IB_DISABLE=2", output: texts("NCCL_IB_DISABLE turns verbs off")},
		{name: "verbs disabled by a word", env: "NCCL_IB_DISABLE=true", findings: mistyped, output: texts("Write NCCL_IB_DISABLE=1")},
		{name: "misspelt", env: "NCCL_WEFT_BACKND=ib", findings: "warning misspelt", output: texts("did you mean NCCL_WEFT_BACKEND?")},
		{
			name: "left from other transports", env: "OFI_NCCL_PROTOCOL=RDMA|NCCL_NSOCKS_PERTHREAD=4|NCCL_IB_RESILIENCY_PORT_FAILOVER=1",
			findings: "note leftover", output: texts("OFI_NCCL_PROTOCOL=", "NCCL_NSOCKS_PERTHREAD=", "NCCL_IB_RESILIENCY_PORT_FAILOVER="),
		},
		{
			name: "leftovers with odd values", env: "NCCL_IB_USE_INLINE=maybe|NCCL_IB_RESILIENCY_PORT_RECOVERY=-",
			findings: "note leftover", output: texts("no effect on weft", "NCCL_IB_USE_INLINE=", "NCCL_IB_RESILIENCY_PORT_RECOVERY="),
		},
		{name: "still read by NCCL itself", env: "NCCL_SOCKET_RETRY_CNT=5|NCCL_MIN_NCHANNELS=4"},
		{name: "control characters", env: "NCCL_PROTO=\x1b[2J", findings: "problem value", output: texts(`NCCL_PROTO=\x1b[2J`)},
	})
}
