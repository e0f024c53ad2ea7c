package nic

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/tool/nccl"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

func TestDefaults(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 4), []string{anyBackend}, func(h *softnic.Host) {
		p, sender := load(t), h.NICs[0]
		assert.Equal(t, []string{"mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3"}, p.Names())
		device := p.AllProperties()[0]
		assert.Equal(t, uint64(0xb8cef60300000001), device.GUID)
		assert.Equal(t, 400_000, device.Speed)
		assert.Equal(t, nccl.PointerHost, device.PtrSupport)
		p.LoggedOnce("back end ib")
		p.LoggedOnce("mlx5_0:1 is RoCE", "10.0.0.1")
		p.LoggedOnce("GPUDirect on mlx5_0: no", "no NVIDIA or AMD GPU")
		assert.Empty(t, nccl.Getenv("NCCL_PROTO"), "LL128 stays allowed")

		l := p.Link()
		l.Carry(8)
		sends := where(sender.TakeRequests(), func(r softnic.Request) bool { return r.Opcode == softnic.Send })
		assert.Equal(t, []bool{true}, distinct(sends, func(r softnic.Request) bool { return r.Inline }))
		l.Carry(100_000)
		assert.Equal(t, []write{{100_000, true}}, takeWrites(sender))
		assert.Equal(t, []softnic.Route{{MTU: 4096, Timeout: 20, Retries: 7, GID: netip.MustParseAddr("10.0.0.2"), SourceIndex: 3}}, routesOf(sender))
		assert.Equal(t, []bool{true}, distinct(regionsOf(h.NICs[1], 100_000), isRelaxed))
	})
}

func TestSettingsReachTheQueuePairsAlsoMistyped(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 3), []string{
		"NCCL_IB_HCA==mlx5_0, =mlx5_1\r", `NCCL_IB_TC="106"`, "NCCL_IB_FIFO_TC=0x20", "NCCL_IB_SL=3", "NCCL_IB_GID_INDEX=auto",
		"NCCL_IB_TIMEOUT=18s", "NCCL_IB_RETRY_CNT=15", "NCCL_IB_PCI_RELAXED_ORDERING=0", "NCCL_IB_ECE_ENABLE=0",
		"NCCL_IB_ADAPTIVE_ROUTING=1", "NCCL_IB_AR_THRESHOLD=20000",
	}, func(h *softnic.Host) {
		p, sender, receiver := load(t), h.NICs[0], h.NICs[1]
		receiver.Set(func(k *softnic.Knobs) { k.ECEOptions = 0b110 })
		assert.Equal(t, []string{"mlx5_0", "mlx5_1"}, p.Names())
		for _, name := range []string{"HCA", "TC", "GID_INDEX", "TIMEOUT", "RETRY_CNT"} {
			p.WarnedOnce("NCCL_IB_" + name + "=")
		}
		p.Link().Carry(20_000, 20_001, 8<<20)
		route := softnic.Route{MTU: 4096, ServiceLevel: 3, Timeout: 18, Retries: 7, GID: netip.MustParseAddr("10.0.0.2"), SourceIndex: 3, TrafficClass: 106}
		assert.Equal(t, []softnic.Route{route}, routesOf(sender))
		route.GID, route.TrafficClass = netip.MustParseAddr("10.0.0.1"), 32
		assert.Equal(t, []softnic.Route{route}, routesOf(receiver))
		assert.Equal(t, []bool{false}, distinct(receiver.Regions(), isRelaxed))
		assert.Equal(t, [2]uint32{0b011, 0b110}, eceOptions(h), "each end keeps its own")
		assert.Equal(t, []write{{20_000, true}, {19_968, false}, {33, true}, {8_388_608, false}, {0, true}}, takeWrites(sender))
	})
}

func TestSeveralQueuePairs(t *testing.T) {
	for split, piece := range map[string]int{"0": 64 << 10, "1": 16 << 10} {
		t.Run("split="+split, func(t *testing.T) {
			settings := []string{"NCCL_IB_QPS_PER_CONNECTION=4", "NCCL_IB_SPLIT_DATA_ON_QPS=" + split}
			onHost(t, softnic.WithoutGPUs(softnic.MLX5RoCE, 2), settings, func(h *softnic.Host) {
				l := load(t).Link()
				var writes []softnic.Request
				inprocess.Await(t, "writes on four queue pairs", func() bool {
					l.Carry(64<<10, 64<<10, 64<<10, 64<<10)
					writes = where(h.NICs[0].TakeRequests(), func(r softnic.Request) bool { return r.Opcode == softnic.WriteWithImmediate })
					return len(distinct(writes, func(r softnic.Request) softnic.PairNumber { return r.Pair })) == 4
				})
				assert.Equal(t, []int{piece}, distinct(writes, func(r softnic.Request) int { return r.Bytes }))
			})
		})
	}
}

func TestUnequalMTU(t *testing.T) {
	spec := softnic.WithoutGPUs(softnic.MLX5RoCE, 2)
	spec.Switches[1].NICs[0].Ports = []softnic.PortSpec{{MTU: 1024}}
	onHost(t, spec, nil, func(*softnic.Host) {
		p := load(t)
		p.Link().Carry(1200, 64<<10)
		p.LinkDevices(1, p, 0).Carry(1200, 64<<10)
		p.WarnedOnce("MTU is 1024 on alpha (mlx5_1:1) and 4096 on alpha (10.0.0.1)", "use 1024")
	})
}

func TestIPv6AndAMovedGID(t *testing.T) {
	onHost(t, softnic.WithoutGPUs(softnic.Ionic, 2), []string{"NCCL_IB_ADDR_FAMILY=AF_INET6"}, func(h *softnic.Host) {
		address, sender := netip.MustParseAddr, h.NICs[0]
		sender.Ports[0].SetAddresses(address("10.0.0.1"), address("fd00::1"))
		h.NICs[1].Ports[0].SetAddresses(address("10.0.0.2"), address("fd00::2"))
		sources := func() []int { return distinct(routesOf(sender), func(r softnic.Route) int { return r.SourceIndex }) }
		p := load(t)
		p.Link().Carry(64 << 10)
		assert.Equal(t, []int{2}, sources())

		sender.Ports[0].SetAddresses(address("10.0.0.1"), address("fd00::1"), address("fd00::1"))
		sender.Ports[0].SetAddresses(address("10.0.0.1"), address("fd00:1::9"), address("fd00::1"))
		p.Link().Carry(64 << 10)
		assert.ElementsMatch(t, []int{2, 3}, sources(), "the moved address is found again")
	})
}

func TestInfiniBand(t *testing.T) {
	spec := softnic.WithoutGPUs(softnic.MLX5, 4)
	spec.Switches[2].NICs[0].Ports = []softnic.PortSpec{{NeedsGRH: true}}
	spec.Switches[3].NICs[0].Profile = softnic.MLX5RoCE
	onHost(t, spec, []string{"NCCL_IB_TC=106"}, func(h *softnic.Host) {
		// The first two are on subnets 1 and 2, with routable LIDs 0x101 and 0x102.
		routable := func(n int) netip.Addr { return netip.MustParseAddr(fmt.Sprintf("fec0:0:10%d:%[1]d:2:c903:0:%[1]d", n)) }
		for i, n := range h.NICs[:2] {
			n.Ports[0].SetGIDs(n.Ports[0].GIDs()[0], softnic.GID{Addr: routable(i + 1)})
		}
		p := load(t)
		p.LoggedOnce("mlx5_0:1 is InfiniBand")
		takesRoute := func(from, to int, want softnic.Route) {
			t.Helper()
			l := p.LinkDevices(from, p, to)
			l.Carry(8192, 8193)
			want.MTU, want.Timeout, want.Retries = 4096, 20, 7
			assert.Contains(t, routesOf(h.NICs[from]), want)
		}
		takesRoute(0, 1, softnic.Route{LID: 0x102, GID: routable(2), SourceIndex: 1})
		assert.Equal(t, []write{{8192, true}, {8192, false}, {1, true}}, takeWrites(h.NICs[0]), "adaptive routing is on")
		takesRoute(0, 0, softnic.Route{LID: 1})
		takesRoute(2, 2, softnic.Route{LID: 3, GID: h.NICs[2].Ports[0].GIDs()[0].Addr})

		p.LinkDevices(0, p, 3).Carry(64 << 10) // both ends have both link types
		p.WarnedOnce("route mlx5_0 -> mlx5_3", "ib/InfiniBand", "ib/RoCE", "Using mlx5")
	})
}
