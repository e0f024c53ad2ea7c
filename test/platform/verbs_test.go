package platform

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/host/topo"
	"weft/internal/tool/nccl"
	topotool "weft/internal/tool/topo"
	"weft/test/internal/softnic"
)

func TestRailsAndPlanesReachNCCL(t *testing.T) {
	t.Parallel()
	const unset, several = -1, 1 << 14
	spec := softnic.Server(softnic.MLX5, 3)
	for i := range 2 {
		spec.Switches[i].NICs = append(spec.Switches[i].NICs, softnic.NICSpec{Profile: softnic.MLX5, SameCard: true})
	}
	host := softnic.New(t, spec).Hosts[0] // mlx5_0+mlx5_1, mlx5_2+mlx5_3, mlx5_4
	for hca, want := range map[string][][2]int{
		"": {{unset, unset}, {unset, unset}, {unset, unset}},
		"mlx5_0::0:0,mlx5_1::0:0,mlx5_2::1,mlx5_3::2,mlx5:1:7:3":      {{0, 0}, {unset, unset}, {7, 3}},
		"mlx5_0::0:5,mlx5_1::0:6,mlx5_2::1:6,mlx5_3::1:5,mlx5_4:::6":  {{0, several | 0b11}, {1, several | 0b11}, {unset, 6}},
		"mlx5_0::0:5,mlx5_1::0:6,mlx5_2::1:6,mlx5_3::1:7,mlx5_4::2:5": {{0, several | 0b011}, {1, several | 0b110}, {2, 5}},
	} {
		var got [][2]int
		for _, device := range host.Rank("NCCL_IB_HCA=" + hca).Start(t).Properties {
			got = append(got, [2]int{device.RailID, device.PlaneID})
		}
		assert.Equal(t, want, got, hca)
	}
}

func TestAStandbyOnTheSamePlaneComesFirst(t *testing.T) {
	t.Parallel()
	host := softnic.New(t, softnic.WithoutGPUs(softnic.MLX5, 3)).Hosts[0]
	r := host.Rank("NCCL_IB_HCA=mlx5_0:::0,mlx5_1:::1,mlx5_2:::0").Start(t)
	assert.NotEmpty(t, r.Lines(nccl.LogInfo, "standbys mlx5_0: mlx5_2 mlx5_1;"))
}

func TestNCCLGivesNoGPUMemoryToADeviceThatTakesNone(t *testing.T) {
	t.Parallel()
	host := softnic.New(t, softnic.Server(softnic.MLX5, 1)).Hosts[0]
	forGIN := nccl.Properties{Name: "mlx5_0", PtrSupport: nccl.PointerHost | nccl.PointerCUDA}
	assert.False(t, getsGPUMemory(host.Rank("NCCL_WEFT_GDR=off").Start(t).Properties[0], forGIN))

	unsure := softnic.New(t, softnic.HostSpec{NoPeerMemory: true, Switches: softnic.Server(softnic.MLX5, 1).Switches}).Hosts[0]
	unsure.Remove("/proc/driver/nvidia/version")
	unsure.NICs[0].Refuse(softnic.RegisterGPU, unix.EFAULT)
	spec := unsure.Rank()
	spec.Env = append(spec.Env, spec.Env[0]+":"+strings.TrimPrefix(strictLayer(t).CUDA()[0], "LD_PRELOAD="))
	r := spec.Start(t)
	r.WarnedOnce("GPUDirect on mlx5_0")
	assert.False(t, getsGPUMemory(r.Properties[0], forGIN), "where only weft finds that GPUDirect does not work")

	assert.Equal(t, []string{"mlx5_0"}, host.Rank().Start(t).Devices, "with GPUDirect")
	assert.Equal(t, []string{"lo"}, host.Rank("NCCL_WEFT_GDR=off", "NCCL_WEFT_BACKEND=tcp").Start(t).Devices)
	plain := softnic.New(t, softnic.WithoutGPUs(softnic.MLX5, 1)).Hosts[0]
	assert.Equal(t, []string{"mlx5_0"}, plain.Rank().Start(t).Devices, "where NCCL finds no GPUDirect either")
}

// twoCards has two cards of 200 Gb/s, on links of 24 GB/s, beside its first GPU. The other socket has only a GPU.
func twoCards(t *testing.T, amd bool) *softnic.Host {
	card := softnic.NICSpec{Profile: softnic.MLX5}
	card.Profile.Gbps = 200
	host := softnic.New(t, softnic.HostSpec{AMD: amd, Switches: []softnic.SwitchSpec{
		{GPUs: 1, NICs: []softnic.NICSpec{card, card}}, {GPUs: 1, Socket: 1},
	}}).Hosts[0]
	for _, bus := range []int{0x14, 0x15} {
		host.WriteFile(fmt.Sprintf("/sys/bus/pci/devices/0000:%02x:00.0/max_link_width", bus), "8")
	}
	return host
}

func TestNCCLPlansForEveryCardOfADevice(t *testing.T) {
	t.Parallel()
	for _, library := range []topotool.Library{topotool.NCCL, topotool.RCCL} {
		r := twoCards(t, library == topotool.RCCL).Rank().Start(t)
		require.Equal(t, []string{"mlx5_0+mlx5_1"}, r.Devices)
		p := planOf(t, r, library)
		assert.InDelta(t, 48, p.gbs(r.Properties[0]), 0.1)
		assert.Equal(t, topo.PIX, p.distance(0, r.Properties[0]))
	}
}

func TestCardsStayApartWhereWeftMayNotWriteTheTopology(t *testing.T) {
	t.Parallel()
	host, apart := twoCards(t, false), []string{"mlx5_0", "mlx5_1"}
	empty := writeFile(t, "topology.xml", `<system version="1"/>`)
	r := host.Rank("NCCL_TOPO_FILE=" + empty).Start(t)
	assert.Equal(t, apart, r.Devices)
	assert.Equal(t, empty, r.Getenv(topo.EnvFile))

	r = host.Rank("NCCL_WEFT_PRESETS=0").Start(t)
	assert.Equal(t, apart, r.Devices)
	assert.Empty(t, r.Getenv(topo.EnvFile))

	r = host.Rank("NCCL_TOPO_FILE="+empty, "NCCL_WEFT_RAILS=mlx5_0+mlx5_1").Start(t)
	r.WarnedOnce("mlx5_0+mlx5_1 only up to the PCI link of its first card")

	wide := writeFile(t, "topology.xml", `<system version="1"><cpu numaid="0"><pci busid="0000:11:00.0">`+
		`<pci busid="0000:14:00.0" link_width="16"/></pci></cpu></system>`)
	assert.Len(t, host.Rank("NCCL_TOPO_FILE="+wide).Start(t).Devices, 1, "the user's file leaves room for both")
}

func TestCardsOnDifferentRailsStayApart(t *testing.T) {
	t.Parallel()
	r := twoCards(t, false).Rank("NCCL_IB_HCA=mlx5_0::0,mlx5_1::1").Start(t)
	assert.Equal(t, []string{"mlx5_0", "mlx5_1"}, r.Devices)
}

// NCCL up to 2.26 takes ranks with a file and ranks without for those of two hosts.
func TestAllRanksOfAHostGetATopologyOrNoneDoes(t *testing.T) {
	t.Parallel()
	mlx5 := func(count int) []softnic.NICSpec {
		return slices.Repeat([]softnic.NICSpec{{Profile: softnic.MLX5}}, count)
	}
	behindOneSwitch := func(gpus int, nics ...softnic.NICSpec) *softnic.Host {
		return softnic.New(t, softnic.HostSpec{Switches: []softnic.SwitchSpec{{GPUs: gpus, NICs: nics}}}).Hosts[0]
	}
	for name, c := range map[string]struct {
		host    *softnic.Host
		hasFile bool
	}{
		"two cards for a GPU":                  {twoCards(t, false), true},
		"five cards for two GPUs":              {behindOneSwitch(2, mlx5(5)...), true},
		"a card for each GPU":                  {behindOneSwitch(2, mlx5(2)...), false},
		"a card of two functions, and another": {behindOneSwitch(1, mlx5(1)[0], softnic.NICSpec{Profile: softnic.MLX5, SameCard: true}, softnic.NICSpec{Profile: softnic.IRDMA}), false},
	} {
		for _, hca := range []string{"", "mlx5_0", "^mlx5_0"} {
			r := c.host.Rank("NCCL_IB_HCA=" + hca).Start(t)
			planOf(t, r, topotool.NCCL)
			assert.Equal(t, c.hasFile, r.Getenv(topo.EnvFile) != "", "%s, with NCCL_IB_HCA=%s", name, hca)
		}
	}
}

func TestAChildWritesItsOwnTopology(t *testing.T) {
	t.Parallel()
	host := twoCards(t, false)
	parent := host.Rank().Start(t)
	inherited := parent.Getenv(topo.EnvFile)
	early := host.Rank("NCCL_TOPO_FILE=" + inherited).Start(t)
	parent.Exit()
	late := host.Rank("NCCL_TOPO_FILE=" + inherited).Start(t)
	assert.InDelta(t, 48, planOf(t, early, topotool.NCCL).gbs(early.Properties[0]), 0.1)
	assert.InDelta(t, 48, planOf(t, late, topotool.NCCL).gbs(late.Properties[0]), 0.1)
}

func TestAnInheritedTopologyIsNotReadWhereverItsNameNowLeads(t *testing.T) {
	t.Parallel()
	pipe, writer, err := os.Pipe()
	require.NoError(t, err)
	defer pipe.Close()
	defer writer.Close()
	host := twoCards(t, false)
	made := host.Rank().Start(t).Getenv(topo.EnvFile)
	numbers := []string{fmt.Sprint(os.Getpid()), fmt.Sprint(pipe.Fd())}
	stale := regexp.MustCompile(`\d+`).ReplaceAllStringFunc(made, func(string) (number string) {
		number, numbers = numbers[0], numbers[1:]
		return number
	})
	child := host.Rank("NCCL_TOPO_FILE=" + stale).Start(t)
	assert.InDelta(t, 48, planOf(t, child, topotool.NCCL).gbs(child.Properties[0]), 0.1)
	needsNone := softnic.New(t, softnic.Server(softnic.MLX5, 1)).Hosts[0].Rank("NCCL_TOPO_FILE=" + stale).Start(t)
	assert.Equal(t, topo.DefaultFile, needsNone.Getenv(topo.EnvFile))
}
