package doctor_test

import (
	"testing"

	"weft/internal/host/netif"
	"weft/internal/tool/doctor/probe"
)

func TestInterfacesForWeftAndForBootstrap(t *testing.T) {
	const fails = "problem bootstrap, warning mistyped"
	play(t, nil, []scene{
		{name: "S1 unset", words: says("itself will use eth0 10.9.0.5")},
		{name: "S1 one character", env: "NCCL_SOCKET_IFNAME=l", words: says("itself will use eth0")},
		{name: "S2 prefix", env: "NCCL_SOCKET_IFNAME=eth1", words: says("itself will use eth1 ", "eth10 10.0.10.5, MTU 1500")},
		{name: "S3 kernel order", env: "NCCL_SOCKET_IFNAME=eth1,eth0", words: says("itself will use eth0")},
		{name: "S4 second caret", env: "NCCL_SOCKET_IFNAME=^lo,^docker", findings: fails, words: says("picks docker0", "Set NCCL_SOCKET_IFNAME=^lo,docker")},
		{name: "second caret on a real NIC", env: "NCCL_SOCKET_IFNAME=^lo,docker,^eth0", findings: "warning mistyped, warning bootstrap", words: says("picks eth0")},
		{name: "S5 loopback", env: "NCCL_SOCKET_IFNAME=^docker0", findings: "warning interface, warning bootstrap", words: says("picks lo", "=^docker0,lo")},
		{name: "S6 quotes", env: `NCCL_SOCKET_IFNAME="eth0"`, findings: fails, words: says("Set NCCL_SOCKET_IFNAME=eth0")},
		{name: "S6 CR", env: "NCCL_SOCKET_IFNAME=eth0\r", findings: fails, words: says(`"eth0\r"`, "Set NCCL_SOCKET_IFNAME=eth0")},
		{name: "S6 space", env: "NCCL_SOCKET_IFNAME=eth0 ", findings: fails},
		{name: "S6 star", env: "NCCL_SOCKET_IFNAME=eth*", findings: fails, words: says("Set NCCL_SOCKET_IFNAME=eth ")},
		{name: "S6 auto", env: "NCCL_SOCKET_IFNAME=auto", findings: fails, words: says("Unset NCCL_SOCKET_IFNAME")},
		{name: "capitals", env: "NCCL_SOCKET_IFNAME=ETH0", findings: "problem bootstrap, warning interface", words: says("Set NCCL_SOCKET_IFNAME=eth0")},
		{name: "S7 address", env: "NCCL_SOCKET_IFNAME=10.0.0.5", findings: "problem interface, problem bootstrap", words: says("10.0.0.5 is on eth1")},
		{name: "S8 absent", env: "NCCL_SOCKET_IFNAME=eth2", findings: "problem interface, problem bootstrap", words: says(`no interface "eth2"`, "Candidates: lo")},
		{
			name: "S8 no address", env: "NCCL_SOCKET_IFNAME=eth2", findings: "problem interface, problem bootstrap", words: says("eth2 has no IP address"),
			facts: func(f *probe.Facts) { f.Links = append(f.Links, netif.Link{Name: "eth2", Running: true}) },
		},
		{name: "COMM_ID wins", env: "NCCL_SOCKET_IFNAME=eth0|NCCL_COMM_ID=10.0.10.1:5000", words: says("itself will use eth10")},
		{name: "COMM_ID elsewhere", env: "NCCL_COMM_ID=10.5.0.1:5000", findings: "problem bootstrap", words: says("no interface is on the subnet")},
	})
}

func TestNumbersAndNames(t *testing.T) {
	const mistyped = "warning mistyped"
	play(t, layers{addressedNIC("mlx5_0", "pci0000:00/0000:00:03.0"), gids("mlx5_0", "fe80::1 v2", "", "", "10.0.0.5 v2")}, []scene{
		{name: "N1", env: "NCCL_IB_GID_INDEX=-1", words: says("10.0.0.5 at index 3")},
		{name: "N2", env: "NCCL_IB_GID_INDEX=3,5", findings: mistyped, words: says("only the leading 3 counts")},
		{name: "N3", env: `NCCL_IB_GID_INDEX="3"`, findings: mistyped, words: says("reads this as 0", "Write NCCL_IB_GID_INDEX=3")},
		{name: "N4", env: "NCCL_IB_TC=0x6a", words: says("NCCL_IB_TC=106 (DSCP 26")},
		{name: "N5", env: "NCCL_IB_TC=300", facts: onTCP, findings: "problem malformed, problem fallback", words: says("0-255")},
		{name: "N5 without verbs", env: "NCCL_IB_TC=300|NCCL_IB_DISABLE=1", findings: "warning malformed"},
		{name: "N6", env: "NCCL_IB_TIMEOUT=022", words: says("NCCL_IB_TIMEOUT=18", "7.5s for 7 retries")},
		{name: "N7", env: "NCCL_IB_TIMEOUT=0", findings: mistyped, words: says("never report a dead link")},
		{name: "N8", env: "NCCL_IB_TIMEOUT=20s", findings: mistyped, words: says("exponent")},
		{name: "N9", env: "NCCL_IB_RETRY_CNT=10", findings: mistyped, words: says("weft uses 7")},
		{name: "N10", env: "NCCL_IB_DISABLE=2", words: says("NCCL_IB_DISABLE turns verbs off")},
		{name: "N11", env: "NCCL_IB_DISABLE=true", findings: mistyped, words: says("Write NCCL_IB_DISABLE=1")},
		{name: "misspelt", env: "NCCL_WEFT_BACKND=ib", findings: "warning misspelt", words: says("did you mean NCCL_WEFT_BACKEND?")},
		{
			name: "left from other transports", env: "OFI_NCCL_PROTOCOL=RDMA|NCCL_NSOCKS_PERTHREAD=4|NCCL_IB_RESILIENCY_PORT_FAILOVER=1",
			findings: "note leftover", words: says("OFI_NCCL_PROTOCOL=", "NCCL_NSOCKS_PERTHREAD=", "NCCL_IB_RESILIENCY_PORT_FAILOVER="),
		},
		{name: "still read by NCCL itself", env: "NCCL_SOCKET_RETRY_CNT=5|NCCL_MIN_NCHANNELS=4"},
		{name: "control characters", env: "NCCL_PROTO=\x1b[2J", words: says(`NCCL_PROTO=\x1b[2J`)},
	})
}
