package platform

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo"
	"weft/internal/host/topo/topotest"
	"weft/internal/tool/nccl"
	topotool "weft/internal/tool/topo"
	"weft/test/internal/fakeefa"
	"weft/test/internal/harness"
)

// instance is a rank with no setting but those given.
func instance(fabric *fakeefa.Fabric, settings ...string) harness.RankSpec {
	return harness.RankSpec{Wrapper: fabric.Wrapper(), Env: slices.Concat(fabric.DeviceEnv(0), []string{"NCCL_WEFT_BACKEND=auto"}, settings)}
}

// tuning lists the variables that AWS sets for NCCL, as far as they are set.
func tuning(r *harness.Rank) (set []string) {
	for _, name := range []string{"BUFFSIZE", "P2P_NET_CHUNKSIZE", "NVLSTREE_MAX_CHUNKSIZE", "NVLS_CHUNKSIZE", "NETDEVS_POLICY"} {
		if value := r.Getenv("NCCL_" + name); value != "" {
			set = append(set, name+"="+value)
		}
	}
	return set
}

var (
	p4dTuning = []string{"BUFFSIZE=8388608", "P2P_NET_CHUNKSIZE=524288"}
	p5Tuning  = append(slices.Clip(p4dTuning), "NVLSTREE_MAX_CHUNKSIZE=524288", "NVLS_CHUNKSIZE=524288")
)

func TestAnInstanceGetsTheSettingsOfItsType(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		model   fakeefa.Model
		abi     nccl.ABI
		tuning  []string
		latency float32
	}{
		{fakeefa.P4d, 6, p4dTuning, 75},
		{fakeefa.P5, 8, p5Tuning, 75},
		{fakeefa.P5en, 12, append(slices.Clip(p5Tuning), "NETDEVS_POLICY=max:1"), 35},
	} {
		spec := instance(fakeefa.New(t, c.model.WithNICs(1)))
		spec.ABI = c.abi
		r := spec.Start(t)
		assert.Equal(t, c.tuning, tuning(r), c.model.Product)
		assert.InDelta(t, c.latency, r.Properties[0].Latency, 0, c.model.Product)
	}
}

func TestAGPUIsNotHeldToOneOfItsDevices(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P5en)
	assert.Contains(t, tuning(instance(fabric).Start(t)), "NETDEVS_POLICY=max:1")
	assert.Equal(t, p5Tuning, tuning(instance(fabric, "NCCL_WEFT_RAILS=none").Start(t)))
}

func TestP5enKeepsEveryProtocolForItsNICsOwnWrites(t *testing.T) {
	t.Parallel()
	const onlySimple = "^LL,LL128"
	model := fakeefa.P5en.WithNICs(2)
	model.Gbps = 100 // as its older drivers say
	fabric := fakeefa.New(t, model)
	r := instance(fabric).Start(t)
	assert.Empty(t, r.Getenv("NCCL_PROTO"))
	assert.Equal(t, 200_000, r.Properties[0].Speed/len(strings.Split(r.Devices[0], "+")))

	for _, settings := range [][]string{
		{"NCCL_WEFT_OFI_TRANSFER=tagged"}, {"NCCL_WEFT_OFI_TRANSFER=write", "FI_EFA_USE_DEVICE_RDMA=0"}, {"NCCL_WEFT_PRESETS=0"},
	} {
		assert.Equal(t, onlySimple, instance(fabric, settings...).Start(t).Getenv("NCCL_PROTO"), settings)
	}
	model.Product = "p6-b200.48xlarge"
	assert.Equal(t, onlySimple, instance(fakeefa.New(t, model)).Start(t).Getenv("NCCL_PROTO"), model.Product)
}

func TestPresetsGiveWay(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P4d.WithNICs(1))
	r := instance(fabric).Spawn(t)
	r.Setenv("NCCL_BUFFSIZE=1048576") // as NCCL does for nccl.conf
	r.Init()
	assert.Equal(t, []string{"BUFFSIZE=1048576", p4dTuning[1]}, tuning(r))
	assert.Empty(t, r.Lines(nccl.LogInfo, "set NCCL_BUFFSIZE"))

	for _, setting := range []string{"NCCL_WEFT_PRESETS=0", "NCCL_WEFT_BACKEND=tcp"} {
		r = instance(fabric, setting).Start(t)
		assert.Empty(t, tuning(r), setting)
		assert.Zero(t, r.Properties[0].Latency, setting)
	}
}

func TestWhatNCCLHasReadIsNotSet(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P4d.WithNICs(1))
	t.Run("init for another network", func(t *testing.T) {
		r := instance(fabric, "NCCL_NET=Socket").Start(t)
		r.Setenv("NCCL_NET=weft")
		r.Init()
		assert.Empty(t, tuning(r))
	})
	t.Run("no init for another network", func(t *testing.T) {
		spec := instance(fabric, "NCCL_NET=Socket", "NCCL_SOCKET_IFNAME==lo")
		if !harness.IsIsolated() {
			spec.Env = append(spec.Env, "NCCL_NET_PLUGIN="+harness.Library(t))
		}
		harness.Isolated{Wrapper: spec.Wrapper, Env: spec.Env}.Run(t, func() {
			library, err := nccl.Open(os.Getenv("NCCL_NET_PLUGIN"), nccl.NewestFirst)
			require.NoError(t, err)
			require.NoError(t, nccl.Setenv("NCCL_NET", "weft"))
			_, err = library.Init(nccl.Config{})
			require.NoError(t, err)
			assert.Empty(t, nccl.Getenv("NCCL_BUFFSIZE"))
			assert.Contains(t, fmt.Sprint(nccl.TakeLog()), "comes too late to set NCCL_BUFFSIZE=8388608")
		})
	})
}

func TestAnInstanceThatFallsBackToTCPIsTunedAsItsPeers(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P5.WithNICs(1))
	sound, broken := instance(fabric).Start(t), instance(fabric, harness.BreakLibraries(t, "libfabric"), "LD_PRELOAD=").Start(t)
	broken.WarnedOnce("has hardware for efa, but cannot use it")
	assert.Equal(t, p5Tuning, tuning(broken))
	assert.InDelta(t, sound.Properties[0].Latency, broken.Properties[0].Latency, 0)
}

func TestRanksThatAreTunedDifferentlyAreRefused(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P5.WithNICs(1))
	tuned := instance(fabric).Start(t)
	for setting, theirs := range map[string]string{"NCCL_WEFT_PRESETS=0": "none of weft's presets", "NCCL_BUFFSIZE=0x100000": "NCCL_BUFFSIZE=1048576"} {
		other := instance(fabric, setting).Start(t)
		recv := other.Listen(0)
		harness.FailWithin(t, 10*time.Second, nccl.InvalidUsage, tuned.Dial(0, recv.Handle).Setup, recv.Setup)
		for _, r := range []*harness.Rank{tuned, other} {
			r.WarnedOnce("tune NCCL differently", "NCCL_BUFFSIZE=8388608", theirs)
		}
	}
	send, recv := harness.Connect(t, tuned, instance(fabric, "NCCL_BUFFSIZE=0x800000").Start(t))
	harness.Transfer(t, send, recv, 1<<20)
}

func TestNCCLPlansForAllFourNICsOfAGPUOnP5(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P5.WithNICs(4))
	for name, text := range map[string]string{"max_link_speed": "32.0 GT/s PCIe", "max_link_width": "16"} {
		require.NoError(t, os.WriteFile(filepath.Join(fabric.Sysfs(), "bus/pci/devices/0000:17:00.0", name), []byte(text), 0o600))
	}
	r := instance(fabric).Start(t)
	require.Len(t, r.Properties, 1)
	assert.InDelta(t, 48, planOf(t, r, topotool.NCCL).gbs(r.Properties[0]), 0.1)
}

// flatP4d is the guest's view, in which every device hangs off a root bus.
func flatP4d(t *testing.T, settings ...string) harness.RankSpec {
	layers := []systree.Files{{
		"/sys/class/dmi/id/sys_vendor": "Amazon EC2", "/sys/class/dmi/id/product_name": "p4d.24xlarge",
		"/sys/class/infiniband_verbs/abi_version": "6",
	}}
	for i, bus := range []int{0x10, 0x20, 0x90, 0xa0} {
		slot := func(number int) string { return fmt.Sprintf("pci0000:%02x/0000:%02[1]x:%02x.0", bus, number) }
		efa := "/sys/devices/" + slot(0x1b)
		layers = append(layers, topotest.EFA.At(slot(0x1b), fmt.Sprint("efa_", i)), topotest.GPU.At(slot(0x1c)), topotest.GPU.At(slot(0x1d)),
			systree.Files{efa + "/driver": systree.Link("/sys/bus/pci/drivers/efa"), "/sys/bus/pci/drivers/efa/" + filepath.Base(efa): systree.Link(efa)})
	}
	return withSysfs(t, instance(fakeefa.New(t, fakeefa.P4d), append(settings, "SYSFS_PATH=/sys")...), layers...)
}

func withSysfs(t *testing.T, spec harness.RankSpec, layers ...systree.Files) harness.RankSpec {
	spec.Wrapper = []string{"unshare", "--mount", "sh", "-c", `mount --bind "$0/sys" /sys && exec "$@"`, string(systree.Build(t, layers...))}
	return spec
}

func TestEachGPUOfP4dIsNearItsOwnNIC(t *testing.T) {
	t.Parallel()
	r := flatP4d(t).Start(t)
	require.Len(t, r.Properties, 4)
	p := planOf(t, r, topotool.NCCL)
	for gpu := range 8 {
		for nic, device := range r.Properties {
			want := topo.SYS
			if gpu/2 == nic {
				want = topo.PIX
			} else if gpu/4 == nic/2 {
				want = topo.PHB
			}
			assert.Equal(t, want, p.distance(gpu, device), "GPU %d and NIC %d", gpu, nic)
		}
	}
}

func TestEnvAndDoctorSayWhatWeftSetsAndWhy(t *testing.T) {
	t.Parallel()
	p4d := flatP4d(t, "NCCL_CONF_FILE="+writeFile(t, "nccl.conf", "NCCL_P2P_NET_CHUNKSIZE=262144\n"))
	archive := filepath.Join(t.TempDir(), "p4d.tar.gz")
	env, doctor := weft(t, p4d, "env"), weft(t, p4d, "doctor", "--save", archive)
	assert.Contains(t, env, "NCCL_BUFFSIZE: 8388608 (set by weft) AWS's value for p4d.24xlarge")
	assert.Contains(t, doctor, "NCCL_BUFFSIZE=8388608: AWS's value for p4d.24xlarge")
	for _, output := range []string{env, doctor} {
		assert.Contains(t, output, "p4d.24xlarge does not show which GPUs are near which NIC")
		assert.Contains(t, output, "efa would abort a process that forks")
		assert.NotContains(t, output, "524288")
	}
	assert.Contains(t, doctor, "a latency of 75 us")
	assert.Contains(t, doctor, "topology a file that weft writes")
	assert.True(t, strings.HasPrefix(doctor, strings.Split(weft(t, harness.RankSpec{}, "doctor", "--sysroot", archive), " weft: fix")[0]))
}
