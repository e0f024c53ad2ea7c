package fabrics

// libfabric's real efa provider, over a fake device.

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/tool/conformance"
	"weft/internal/tool/nccl"
	"weft/test/internal/fakeefa"
	"weft/test/internal/harness"
)

func TestConformanceOnEFA(t *testing.T) {
	t.Parallel()
	for model, cases := range map[fakeefa.Model]string{fakeefa.P4d: few, fakeefa.P5: whole, fakeefa.P5en: few} {
		t.Run(model.Product, func(t *testing.T) {
			t.Parallel()
			fabric := fakeefa.New(t, model.WithNICs(1))
			check(t, cases, conformance.Options{Library: harness.PlainLibrary(t), Shrink: 64, Stretch: 2, Env: fabric.Env(0)})
			assert.Positive(t, fabric.Counts(0)[0].Overtakes)
		})
	}
}

// efaEnv puts an isolated test on a p5 with one NIC.
func efaEnv(t *testing.T) []string {
	if harness.IsIsolated() {
		return nil
	}
	return fakeefa.New(t, fakeefa.P5.WithNICs(1)).Env(0)
}

// twoEFAHosts describes a rank on each, which finds its NICs with no setting. An Ethernet joins them too.
func twoEFAHosts(t *testing.T, fabric *fakeefa.Fabric, env ...string) (a, b harness.RankSpec) {
	alpha, beta := harness.TwoHosts(t, 1)
	return harness.RankSpec{Name: "A", Host: alpha, Wrapper: fabric.Wrapper(), Env: append(fabric.DeviceEnv(0), env...)},
		harness.RankSpec{Name: "B", Host: beta, Wrapper: fabric.Wrapper(), Env: append(fabric.DeviceEnv(1), env...)}
}

// loopBack sends checked messages from a rank to itself.
func loopBack(t *testing.T, r *harness.Rank, sizes ...int) {
	send, recv := harness.Connect(t, r, r)
	harness.Transfer(t, send, recv, sizes...)
}

// nicsWith counts the NICs for which a figure is not zero.
func nicsWith(counts []fakeefa.Counts, figure func(fakeefa.Counts) uint64) int {
	return len(slices.DeleteFunc(counts, func(c fakeefa.Counts) bool { return figure(c) == 0 }))
}

func held(c fakeefa.Counts) uint64   { return c.QueuePairs + c.PinnedBytes }
func writes(c fakeefa.Counts) uint64 { return c.Writes }

func TestEFAWritesOnlyWhereTheNICDoes(t *testing.T) {
	t.Parallel()
	for model, c := range map[fakeefa.Model]struct{ transfer, proto string }{
		fakeefa.P4d: {"tagged transfers", "^LL,LL128"},
		fakeefa.P5:  {"write transfers", ""},
	} {
		t.Run(model.Product, func(t *testing.T) {
			fabric := fakeefa.New(t, model.WithNICs(2))
			r := harness.RankSpec{Env: fabric.Env(0)}.Start(t)
			assert.Len(t, r.Lines(nccl.LogInfo, "provider efa", c.transfer), 1)
			assert.Equal(t, c.proto, r.Getenv("NCCL_PROTO"))
			loopBack(t, r, mib)
			assert.Equal(t, model.HasWrites, fabric.Counts(0)[0].Writes > 0)
		})
	}
}

// The provider cuts these writes into packets at any byte.
func TestEFAPassesTheCheckOfLLWhereLLIsOff(t *testing.T) {
	t.Parallel()
	env := append(fakeefa.New(t, fakeefa.P4d.WithNICs(1)).Env(0), "NCCL_WEFT_OFI_TRANSFER=write")
	check(t, "^ll-units$", conformance.Options{Library: harness.PlainLibrary(t), Env: env})
}

func TestEFAOpensOnlyTheNICsInUse(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P5)
	a, b := twoEFAHosts(t, fabric)
	sender, receiver := a.Start(t), b.Start(t)
	require.Len(t, sender.Devices, 8)
	assert.Zero(t, nicsWith(fabric.Counts(0), held))

	send, recv := harness.Connect(t, sender, receiver)
	harness.Transfer(t, send, recv, mib)
	assert.Equal(t, fabric.NICsPerSwitch, nicsWith(fabric.Counts(0), held))
}

func TestEFASpreadsOnlyLongMessages(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P5.WithNICs(4))
	a, b := twoEFAHosts(t, fabric)
	send, recv := harness.Connect(t, a.Start(t), b.Start(t))
	harness.Await(t, timeout, "writes on every NIC", func() bool {
		harness.Transfer(t, send, recv, 4*mib)
		return nicsWith(fabric.Counts(0), writes) == 4
	})
	total := func() (sum uint64) {
		for _, c := range fabric.Counts(0) {
			sum += c.Writes
		}
		return sum
	}
	for size, pieces := range map[int]uint64{16 * kib: 1, 128 * kib: 1, 256 * kib: 2} {
		before := total()
		harness.Transfer(t, send, recv, size)
		assert.Equal(t, pieces, total()-before, "writes for %d bytes", size)
	}
}

func TestEFARefusesANICThatTearsWhatTheFirstKeeps(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P5.WithNICs(2))
	r := harness.RankSpec{Env: append(fabric.Env(0), "NCCL_WEFT_FAILOVER=0")}.Start(t)
	fabric.SetAbilities(fakeefa.P5en)
	listener := r.Listen(1)
	require.Error(t, harness.Attempt(t, r.Dial(1, listener.Handle).Setup, listener.Setup))
	assert.NotEmpty(t, harness.Containing(r.TakeWarnings(), "efa_1-rdm lacks an ability"))
}

func TestEFANamesAWrongSecurityGroup(t *testing.T) {
	t.Parallel()
	fabric := fakeefa.New(t, fakeefa.P5.WithNICs(1))
	a, b := twoEFAHosts(t, fabric, "NCCL_WEFT_FAILOVER=0")
	b.MayWarn = true
	sender, receiver := a.Start(t), b.Start(t)
	fabric.Cut(1, 0)
	listener := receiver.Listen(0)
	require.Error(t, harness.Attempt(t, sender.Dial(0, listener.Handle).Setup))
	warning := sender.WarnedOnce("Unreachable remote", "security group")
	assert.NotContains(t, warning, "NCCL_CROSS_NIC")
}

func TestEFAForkSupportYieldsToHugePages(t *testing.T) {
	t.Parallel()
	oldKernel := fakeefa.P5.WithNICs(1)
	oldKernel.NeedsForkSupport = true
	for setting, forkSafe := range map[string]string{"FI_EFA_USE_HUGE_PAGE=0": "1", "FI_EFA_USE_HUGE_PAGE=1": "", "RDMAV_HUGEPAGES_SAFE=1": ""} {
		t.Run(setting, func(t *testing.T) {
			r := harness.RankSpec{Env: append(fakeefa.New(t, oldKernel).Env(0), setting)}.Start(t)
			assert.Equal(t, forkSafe, r.Getenv("FI_EFA_FORK_SAFE"))
			loopBack(t, r, kib)
		})
	}
}

func TestFailoverOnEFA(t *testing.T) {
	t.Parallel()
	for _, model := range []fakeefa.Model{fakeefa.P4d, fakeefa.P5en} {
		t.Run(model.Product, func(t *testing.T) {
			t.Parallel()
			fabric := fakeefa.New(t, model.WithNICs(3))
			a, b := twoEFAHosts(t, fabric, "FI_PROVIDER=efa") // so TCP cannot help
			j := harness.JobSpec{A: a, B: b}.Start(t)
			for nth := range max(*harness.FaultCount, 2) {
				host := nth % 2
				repair := fabric.Cut(host, busiestNIC(j, fabric, host))
				j.AwaitTraffic()
				repair()
			}
			j.AwaitTraffic()
			assert.NotEmpty(t, slices.Concat(j.A.Warnings("efa_"), j.B.Warnings("efa_")))
		})
	}
}

// busiestNIC has sent the most while the job made some progress.
func busiestNIC(j *harness.Job, fabric *fakeefa.Fabric, host int) int {
	before := fabric.Counts(host)
	j.AwaitTraffic()
	var sent []uint64
	for nic, c := range fabric.Counts(host) {
		sent = append(sent, c.Sends-before[nic].Sends)
	}
	return slices.Index(sent, slices.Max(sent))
}
