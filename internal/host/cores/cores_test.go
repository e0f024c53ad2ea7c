package cores

import (
	"runtime"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"weft/internal/config"
)

func TestPerRank(t *testing.T) {
	type text = map[string]string
	const groups = "proc/self/cgroup"
	for _, c := range []struct {
		name       string
		allowed    int // of 64
		env, files text
		want       int
	}{
		{"alone", 64, nil, nil, 64},
		{"torchrun", 64, text{"LOCAL_WORLD_SIZE": "8"}, nil, 8},
		{"torchrun as one Slurm task", 64, text{"LOCAL_WORLD_SIZE": "8", "SLURM_TASKS_PER_NODE": "1(x4)"}, nil, 8},
		{"Open MPI bound to a socket", 32, text{"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, nil, 8},
		{"MPICH bound to its own cores", 4, text{"MPI_LOCALNRANKS": "8"}, nil, 4},
		{"Slurm, repeated entry", 64, text{"SLURM_TASKS_PER_NODE": "8(x2),4", "SLURM_NODEID": "1"}, nil, 8},
		{"Slurm, last entry", 64, text{"SLURM_TASKS_PER_NODE": "8(x2),4", "SLURM_NODEID": "2"}, nil, 16},
		{"Slurm step", 64, text{"SLURM_STEP_TASKS_PER_NODE": "2", "SLURM_TASKS_PER_NODE": "64"}, nil, 32},
		{"more ranks than cores", 64, text{"LOCAL_WORLD_SIZE": "100"}, nil, 1},
		{"NVIDIA nodes", 64, text{"LOCAL_WORLD_SIZE": "junk"}, text{"dev/nvidia0": "", "dev/nvidia1": "", "dev/nvidiactl": ""}, 32},
		{"AMD nodes", 64, nil, text{"dev/kfd": "", "dev/dri/renderD128": "", "dev/dri/renderD129": ""}, 32},
		{"v2 quota on a parent", 64, text{"LOCAL_WORLD_SIZE": "2"}, text{
			groups: "0::/pod/box\n", "sys/fs/cgroup/pod/cpu.max": "850000 100000\n", "sys/fs/cgroup/pod/box/cpu.max": "max 100000\n",
		}, 4},
		{"v2 quota under one core", 64, nil, text{groups: "0::/\n", "sys/fs/cgroup/cpu.max": "50000 100000\n"}, 1},
		{"v1 quota in a container", 64, nil, text{
			groups: "5:cpuset:/docker/a\n4:cpu,cpuacct:/docker/a\n",

			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us":  "600000\n",
			"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
		}, 6},
		{"v1 without a quota", 64, nil, text{
			groups: "4:cpu:/\n", "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n", "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
		}, 64},
	} {
		root := fstest.MapFS{"sys/devices/system/cpu/online": {Data: []byte("0-31,64-94,96\n")}}
		for name, content := range c.files {
			root[name] = &fstest.MapFile{Data: []byte(content)}
		}
		env := func(name string) (string, bool) { value, ok := c.env[name]; return value, ok }
		assert.Equal(t, c.want, perRank(root, env, c.allowed), c.name)
	}
}

func TestPerRankOnThisHost(t *testing.T) {
	got := PerRank(config.Environment{}.Lookup)
	assert.Positive(t, got)
	assert.LessOrEqual(t, got, runtime.NumCPU())
}
