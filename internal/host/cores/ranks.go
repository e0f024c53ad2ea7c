package cores

import (
	"io/fs"
	"strconv"
	"strings"

	"weft/internal/config"
)

// localRanks returns the number of ranks on this host, at least 1.
func localRanks(root fs.FS, env config.Lookup) int {
	value := func(name string) string {
		raw, _ := env(name)
		return config.Clean(raw)
	}
	// The innermost launcher comes first: torchrun often runs as one Slurm task.
	for _, name := range []string{"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"} {
		if ranks := count(value(name)); ranks > 0 {
			return ranks
		}
	}
	for _, name := range []string{"SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", "SLURM_NTASKS_PER_NODE"} {
		if ranks := slurmTasks(value(name), count(value("SLURM_NODEID"))); ranks > 0 {
			return ranks
		}
	}
	return max(gpuNodes(root), 1)
}

// count returns 0 for anything but a plausible count.
func count(text string) int {
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return int(n)
}

// slurmTasks picks one node's entry from a list such as 8(x2),4.
// The last entry covers any further nodes.
func slurmTasks(list string, node int) int {
	tasks := 0
	for entry := range strings.SplitSeq(list, ",") {
		number, repeats, _ := strings.Cut(strings.TrimSuffix(entry, ")"), "(x")
		tasks = count(number)
		if node -= max(count(repeats), 1); node < 0 {
			break
		}
	}
	return tasks
}

// gpuNodes counts NVIDIA's device nodes or, on a host with AMD's compute driver, render nodes.
func gpuNodes(root fs.FS) int {
	nodes, _ := fs.Glob(root, "dev/nvidia[0-9]*")
	if _, err := fs.Stat(root, "dev/kfd"); len(nodes) == 0 && err == nil {
		nodes, _ = fs.Glob(root, "dev/dri/renderD*")
	}
	return len(nodes)
}
