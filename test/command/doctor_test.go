package command

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"weft/internal/tool/nccl"
	"weft/test/internal/harness"
)

const selectWeft = "NCCL_NET_PLUGIN=weft"

func TestDoctorSaysWhichPluginNCCLTakes(t *testing.T) {
	node, _ := harness.TwoHosts(t, 1)
	other := "NCCL_NET_PLUGIN=" + harness.BuildTestPlugin(t, nccl.NewestABI, harness.NoFault)
	for _, c := range []struct {
		environ []string
		status  int
		words   string
	}{
		{[]string{selectWeft}, 0, "NCCL will use weft"},
		{nil, 1, "libnccl-net.so: cannot open shared object file"},
		{[]string{"NCCL_NET_PLUGIN=none"}, 1, "Set NCCL_NET_PLUGIN=weft"},
		{[]string{selectWeft + "\r"}, 1, `NCCL_NET_PLUGIN="weft\r"`},
		{[]string{other + ",weft"}, 1, "NCCL will take another plugin"},
		{[]string{other + ",weft", "NCCL_NET=WEFT"}, 0, "NCCL will use weft"},
		{[]string{selectWeft, "NCCL_NET=AWS Libfabric"}, 1, "NCCL will find no network"},
		{[]string{selectWeft, "NCCL_WEFT_BACKEND=ib", "NCCL_IB_DISABLE=1"}, 1, "PROBLEM: weft offers no device"},
		{[]string{selectWeft, "NCCL_PROTO=LL128"}, 1, "PROBLEM: NCCL_PROTO allows"},
		{[]string{selectWeft, "NCCL_PROTO=^LL"}, 0, "WARNING: weft narrows NCCL_PROTO"},
	} {
		r := startDoctor(t, node, append(c.environ, "NCCL_IB_DISABLE=1")).wait(t, c.status)
		assert.Contains(t, r.words(), c.words)
		assert.NotContains(t, r.out.String(), "\x1b", "piped output is plain")
	}
}

func TestDoctorMindsABrokenLibfabricOnlyWhereItIsNeeded(t *testing.T) {
	node, _ := harness.TwoHosts(t, 1)
	environ := []string{harness.BreakLibraries(t, "libfabric") + ":" + filepath.Dir(harness.PlainLibrary(t)), selectWeft, "NCCL_IB_DISABLE=1"}
	assert.Contains(t, startDoctor(t, node, environ).wait(t, 0).words(), "NCCL will use weft")

	r := startDoctor(t, node, append(environ, harness.OFI.Setting())).wait(t, 1)
	assert.Contains(t, r.words(), "libfabric does not load")
	assert.Contains(t, r.words(), "cure Install the package libfabric1")
}

func TestDoctorSnapshotGivesTheLiveReportAndHoldsNoSecret(t *testing.T) {
	node, _ := harness.TwoHosts(t, 1)
	home, unpacked := t.TempDir(), t.TempDir()
	conf := selectWeft + "\nNCCL_SOCKET_IFNAME=\"eth0\"\nexport NCCL_DEBUG=INFO\nexport DATABASE=hunter2\nOTHER=hunter2\nhunter2\n"
	require.NoError(t, os.WriteFile(filepath.Join(home, ".nccl.conf"), []byte(conf), 0o600))
	private := filepath.Join(home, "private")
	require.NoError(t, os.WriteFile(private, []byte("hunter2"), 0o600))
	archive := filepath.Join(home, "alpha.tar.gz")
	environ := []string{"HOME=" + home, "NCCL_WEFT_BACKND=ib", "NCCL_TOPO_FILE=" + private, "HF_HOME=hunter2", "FI_CXI_AUTH_KEY=hunter2"}

	live := startDoctor(t, node, environ, "--json", "--save", archive).wait(t, 1)
	for _, words := range []string{`"bootstrap"`, `"misspelt"`, "write NCCL_DEBUG=INFO", ".nccl.conf:2"} {
		assert.Contains(t, strings.ToLower(live.words()), strings.ToLower(words))
	}
	assert.Contains(t, live.stderr.String(), "It holds")

	require.NoError(t, exec.Command("tar", "-xf", archive, "-C", unpacked).Run())
	for _, snapshot := range []string{archive, unpacked} {
		assert.JSONEq(t, live.out.String(), startDoctor(t, node, nil, "--json", "--sysroot", snapshot).wait(t, 1).out.String())
	}
	everything, err := exec.Command("tar", "-xOf", archive).Output()
	require.NoError(t, err)
	assert.NotContains(t, string(everything), "hunter2")

	require.NoError(t, os.Remove(filepath.Join(unpacked, "weft-doctor.json")))
	assert.Contains(t, startDoctor(t, node, []string{"NCCL_WEFT_WORKERS=many"}, "--sysroot", unpacked).wait(t, 1).words(), "NCCL_WEFT_WORKERS is malformed")
}

func TestDoctorSaysWhetherTheJobGetsTheProfiler(t *testing.T) {
	node, _ := harness.TwoHosts(t, 1)
	named, other := "NCCL_PROFILER_PLUGIN="+harness.PlainLibrary(t), "NCCL_NET_PLUGIN="+harness.BuildTestPlugin(t, nccl.NewestABI, harness.NoFault)
	for _, c := range []struct {
		environ []string
		status  int
		words   string
	}{
		{[]string{selectWeft}, 0, "NCCL 2.28 and later will use weft's"},
		{[]string{selectWeft, "NCCL_PROFILER_PLUGIN=none"}, 0, "profiler none"},
		{[]string{selectWeft, "NCCL_PROFILER_PLUGIN=gone"}, 0, "WARNING: NCCL finds no profiler"},
		{[]string{named, "NCCL_PROTO=LL128"}, 0, "NOTE: NCCL will use weft only as its profiler"},
		{[]string{named, other, "NCCL_NSOCKS_PERTHREAD=4"}, 0, "0 problems, 0 warnings"},
		{[]string{selectWeft, "NCCL_NET=Socket"}, 0, "WARNING: NCCL will use weft only as its profiler"},
		{[]string{named, "NCCL_NET=weft"}, 1, "NCCL will find no network"},
		{[]string{named, "NCCL_NET_PLUGIN=wfet"}, 1, "NCCL will not use weft"},
	} {
		assert.Contains(t, startDoctor(t, node, append(c.environ, "NCCL_IB_DISABLE=1")).wait(t, c.status).words(), c.words)
	}
}

func TestTheCuresOfThePluginItselfWorkInAConfigurationFile(t *testing.T) {
	node, _ := harness.TwoHosts(t, 2)
	conf := filepath.Join(t.TempDir(), "nccl.conf")
	cure := regexp.MustCompile(`cure Set (\S+) in ` + regexp.QuoteMeta(conf) + ":1")
	for _, line := range []string{"NCCL_PROTO=LL128", "NCCL_PROTO=^LL128;allreduce:Simple,LL128", "NCCL_WEFT_RAILS=eth0+eht1", `NCCL_NET_PLUGIN="weft"`} {
		run := func(line string) string {
			require.NoError(t, os.WriteFile(conf, []byte(line+"\n"+selectWeft+"\n"), 0o600))
			r := startDoctor(t, node, []string{"NCCL_CONF_FILE=" + conf, "NCCL_IB_DISABLE=1"})
			_ = r.Wait() // the findings say it all
			return r.words()
		}
		output := run(line)
		require.Regexp(t, cure, output)
		assert.Contains(t, run(cure.FindStringSubmatch(output)[1]), "0 problems, 0 warnings", line)
	}
}

func TestDoctorKnowsThatTheLoaderReadsNoConfigurationFile(t *testing.T) {
	node, _ := harness.TwoHosts(t, 1)
	conf := filepath.Join(t.TempDir(), "nccl.conf")
	require.NoError(t, os.WriteFile(conf, []byte(selectWeft+"\nLD_LIBRARY_PATH="+filepath.Dir(harness.PlainLibrary(t))), 0o600))
	doctor := node.Command(harness.Command(t), "doctor")
	doctor.Env = []string{"PATH=" + os.Getenv("PATH"), "NCCL_CONF_FILE=" + conf, "NCCL_IB_DISABLE=1"}
	output, _ := doctor.Output() // where weft is installed, there is only the warning
	assert.Contains(t, string(output), "LD_LIBRARY_PATH works only")
}

func TestEveryFileThatAUserNamesIsRefusedIfItNeverEnds(t *testing.T) {
	node, _ := harness.TwoHosts(t, 1)
	pipe := filepath.Join(t.TempDir(), "pipe")
	require.NoError(t, unix.Mkfifo(pipe, 0o600))
	for _, file := range []string{pipe, "/dev/zero"} {
		environ := []string{"NCCL_IB_DISABLE=1", "NCCL_NET_PLUGIN=" + file}
		for _, name := range []string{"NCCL_CONF_FILE", "NCCL_TOPO_FILE", "NCCL_GRAPH_FILE", "NCCL_PROFILER_PLUGIN", "_LMFILES_"} {
			environ = append(environ, name+"="+file)
		}
		assert.Equal(t, 5, strings.Count(startDoctor(t, node, environ).wait(t, 1).words(), "not a regular file"))
	}
}
