package verbs

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/nccl"
)

func sysfs(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile("/sys/class/infiniband/" + path)
	require.NoError(t, err)
	return strings.TrimSpace(string(text))
}

func TestDefaults(t *testing.T) {
	process{env: []string{"NCCL_IB_HCA=", "NCCL_IB_RETRY_CNT="}, double: "nothing"}.run(t, func() {
		p := load(t)
		assert.Equal(t, []string{"rxe0a", "rxe0b", "rxe1a", "rxe1b"}, p.names())
		device := p.devices()[0]
		assert.Equal(t, strings.ReplaceAll(sysfs(t, "rxe0a/sys_image_guid"), ":", ""), fmt.Sprintf("%016x", device.GUID))
		assert.Equal(t, strings.Fields(sysfs(t, "rxe0a/ports/1/rate"))[0], strconv.Itoa(device.Speed/1000))
		assert.Equal(t, nccl.PointerHost, device.PtrSupport)
		p.loggedOnce("back end ib")
		p.loggedOnce("rxe0a:1 is RoCE", "10.77.0.1")
		p.loggedOnce("GPUDirect on rxe0a: no", "no NVIDIA or AMD GPU")
		assert.Empty(t, nccl.Getenv("NCCL_PROTO"), "LL128 stays allowed")

		p.connect().carry(8, 100_000)
		calls := takeCalls(t)
		assert.Equal(t, []string{"mtu=4096 lid=0 global=1 gid=1 sl=0 tc=0"}, distinct(calls.like("mtu=.*")))
		assert.Equal(t, []string{"timeout=20 retries=7"}, distinct(calls.like("timeout=.*")))
		assert.Equal(t, []string{"relaxed=1"}, distinct(calls.like("relaxed=.")))
		assert.Equal(t, []string{"write-imm bytes=100000 inline=0"}, calls.like("write.*inline=."))
		assert.NotEmpty(t, calls.like(" send .*inline=1"))
		assert.Empty(t, calls.like(" send .*inline=0"))
	})
}

func TestSettingsReachTheQueuePairsAlsoMistyped(t *testing.T) {
	process{double: "ece", env: []string{
		"NCCL_IB_HCA==rxe0a, =rxe0b\r", `NCCL_IB_TC="106"`, "NCCL_IB_FIFO_TC=0x20", "NCCL_IB_SL=3", "NCCL_IB_GID_INDEX=auto",
		"NCCL_IB_TIMEOUT=18s", "NCCL_IB_RETRY_CNT=15", "NCCL_IB_PCI_RELAXED_ORDERING=0", "NCCL_IB_ECE_ENABLE=0",
		"NCCL_IB_ADAPTIVE_ROUTING=1", "NCCL_IB_AR_THRESHOLD=20000",
	}}.run(t, func() {
		p := load(t)
		assert.Equal(t, []string{"rxe0a", "rxe0b"}, p.names())
		for _, name := range []string{"HCA", "TC", "GID_INDEX", "TIMEOUT", "RETRY_CNT"} {
			p.warnedOnce("NCCL_IB_" + name + "=")
		}
		p.connect().carry(20_000, 20_001, 8<<20)
		calls := takeCalls(t)
		assert.Equal(t, []string{"rxe0b rtr mtu=4096 lid=0 global=1 gid=1 sl=3 tc=32", "rxe0a rtr mtu=4096 lid=0 global=1 gid=1 sl=3 tc=106"},
			calls.like(".* rtr .*"))
		assert.Equal(t, []string{"timeout=18 retries=7"}, distinct(calls.like("timeout=.*")))
		assert.Empty(t, calls.like("relaxed=1| ece "))
		assert.Equal(t, []string{
			"write-imm bytes=20000", "write bytes=19968", "write-imm bytes=33", "write bytes=8388480", "write-imm bytes=128",
		}, calls.like(`write\S* bytes=\d+`))
	})
}

func TestSeveralQueuePairs(t *testing.T) {
	for split, pieces := range map[string][]string{"0": {"bytes=65536"}, "1": {"bytes=16384"}} {
		t.Run("split="+split, func(t *testing.T) {
			process{double: "nothing", env: []string{"NCCL_IB_QPS_PER_CONNECTION=4", "NCCL_IB_SPLIT_DATA_ON_QPS=" + split}}.run(t, func() {
				l := load(t).connect()
				var writes calls
				await(t, "writes on four queue pairs", func() bool {
					l.carry(64<<10, 64<<10, 64<<10, 64<<10)
					writes = takeCalls(t).like("write-imm .*")
					return len(distinct(writes.like("pair=.*"))) == 4
				})
				assert.Equal(t, pieces, distinct(writes.like(`bytes=\d+`)))
			})
		})
	}
}

func TestUnequalMTU(t *testing.T) {
	process{}.run(t, func() {
		change(t, "ip link set rail0b mtu 1500", "ip link set rail0b mtu 4200")
		p := load(t)
		p.connect().carry(1200, 64<<10)
		back, sendErr, recvErr := dial(t, p.Net, 1, p.Net, 0)
		require.NoError(t, sendErr)
		require.NoError(t, recvErr)
		back.carry(1200, 64<<10)
		p.warnedOnce("MTU is 1024 on rxe-vm (rxe0b:1) and 4096 on rxe-vm (10.77.0.1)", "use 1024")
	})
}

// awaitGID returns an address's place in the table, as the double records it.
func awaitGID(t *testing.T, device, address string) string {
	index := 0
	await(t, "the GID of "+address, func() bool {
		index = (index + 1) % 8
		return netip.MustParseAddr(sysfs(t, fmt.Sprintf("%s/ports/1/gids/%d", device, index))) == netip.MustParseAddr(address)
	})
	return fmt.Sprint("gid=", index)
}

func TestIPv6AndAMovedGID(t *testing.T) {
	process{double: "nothing", env: []string{"NCCL_IB_ADDR_FAMILY=AF_INET6"}}.run(t, func() {
		change(t, "ip address add fd00::1/64 dev rail0a; ip address add fd00::2/64 dev rail0b",
			"ip address flush dev rail0a to fd00::/16; ip address flush dev rail0b to fd00::/16")
		a, b := awaitGID(t, "rxe0a", "fd00::1"), awaitGID(t, "rxe0b", "fd00::2")
		p := load(t)
		p.connect().carry(64 << 10)
		assert.Equal(t, []string{b, a}, takeCalls(t).like(`gid=\d+`))

		shell(t, "ip address del fd00::1/64 dev rail0a; ip address add fd00:1::9/64 dev rail0a; ip address add fd00::1/64 dev rail0a")
		awaitGID(t, "rxe0a", "fd00:1::9")
		moved := awaitGID(t, "rxe0a", "fd00::1")
		require.NotEqual(t, a, moved)
		p.connect().carry(64 << 10)
		assert.Equal(t, []string{b, moved}, takeCalls(t).like(`gid=\d+`), "the moved address is found again")
	})
}

func TestInfiniBand(t *testing.T) {
	process{double: "infiniband", env: []string{"NCCL_IB_HCA=", "NCCL_IB_GID_INDEX=1", "NCCL_IB_TC=106"}}.run(t, func() {
		// rxe0a and rxe0b are on subnets 1 and 2, with routable LIDs 0x101 and 0x102.
		for i, device := range []string{"rxe0a", "rxe0b"} {
			port := "/sys/class/infiniband/" + device + "/ports/1/"
			overlay(t, port+"link_layer", "InfiniBand")
			overlay(t, port+"gids/1", fmt.Sprintf("fec0:0000:010%d:000%[1]d:0002:c903:0000:000%[1]d", i+1))
		}
		setDouble(t, "infiniband=rxe0a infiniband=rxe0b")
		p := load(t)
		p.loggedOnce("rxe0a:1 is InfiniBand")
		p.connect().carry(8192, 8193)
		calls := takeCalls(t)
		assert.Equal(t, []string{"lid=257 global=1 gid=1 sl=0 tc=0", "lid=258 global=1 gid=1 sl=0 tc=0"}, calls.like("lid=.*"))
		assert.Equal(t, []string{"write-imm bytes=8192", "write bytes=8192", "write-imm bytes=1"}, calls.like(`write\S* bytes=\d+`),
			"adaptive routing is on")

		for _, c := range []struct{ modes, route string }{{"infiniband", "lid=1 global=0"}, {"infiniband needs-grh", "lid=1 global=1"}} {
			setDouble(t, c.modes)
			l, sendErr, recvErr := dial(t, p.Net, 0, p.Net, 0)
			require.NoError(t, sendErr)
			require.NoError(t, recvErr)
			l.carry(64 << 10)
			assert.Equal(t, []string{c.route, c.route}, takeCalls(t).like(`lid=\d+ global=.`), "within a subnet")
		}

		l, sendErr, recvErr := dial(t, p.Net, 0, p.Net, 2)
		require.NoError(t, errors.Join(sendErr, recvErr), "both ends have both link types")
		l.carry(64 << 10)
		p.warnedOnce("route rxe0a -> rxe1a", "ib/InfiniBand", "ib/RoCE", "Using rxe")
	})
}
