package monitor

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/log"
)

// MaxJobID bounds a job's id.
const MaxJobID = 128

// JobID names the job of this process, such as slurm-4121.0, or is empty if no launcher says.
// It uses only what every rank sees alike. So two runs can share an id, as when a job is
// requeued, but one run does not get two.
func JobID(env config.Lookup) string {
	id := launch(env).id()
	if log.Excerpt(id, MaxJobID) == id {
		return id
	}
	sum := sha256.Sum256([]byte(id))
	return fmt.Sprintf("%s%x", log.Excerpt(id, MaxJobID-8), sum[:4])
}

// launch is the variables that a process got from its launchers, which may be nested.
type launch config.Lookup

func (l launch) id() string {
	outer, tasks := l.outer()
	inner := l.torchrunOnOneHost()
	switch {
	case outer == "":
		return cmp.Or(inner, l.rendezvous())
	case tasks == 1 || tasks > 1 && inner == "":
		return outer
	case inner == "":
		inner = labelled("torchrun", l.runID())
	}
	return joined("/", outer, inner)
}

// outer names the launcher or the scheduler around all ranks. tasks is how many processes
// it started, or zero if it stands for a whole allocation.
func (l launch) outer() (id string, tasks int) {
	scheduler := cmp.Or(
		labelled("slurm", l.text("SLURM_JOB_ID", "SLURM_JOBID")),
		labelled("pbs", l.text("PBS_JOBID")),
		labelled("lsf", l.text("LSB_BATCH_JID", "LSB_JOBID")),
		labelled("flux", l.text("FLUX_JOB_ID")))
	// mpirun's own children have no step, and ranks that it starts by ssh have no scheduler.
	if tasks = l.number("OMPI_COMM_WORLD_SIZE"); l.startedAll(tasks) {
		if id = labelled("mpi", l.text("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid")); id != "" {
			return id, tasks
		}
	}
	if l.text("HYDI_CONTROL_FD", "MPI_LOCALNRANKS") != "" {
		if id, tasks = labelled("mpi", cmp.Or(l.text("I_MPI_HYDRA_UUID"), hydraAddress())), l.number("PMI_SIZE"); id != "" && l.startedAll(tasks) {
			return joined("/", scheduler, id), tasks
		}
		return scheduler, 0
	}
	if application := l.text("PALS_APID"); application != "" {
		return joined("/", scheduler, labelled("mpi", application)), 0
	}
	// Slurm gives the batch script and an interactive shell step numbers near 2^32.
	step, err := strconv.ParseUint(l.text("SLURM_STEP_ID", "SLURM_STEPID"), 10, 31)
	if tasks = max(l.number("SLURM_STEP_NUM_TASKS"), 1); err == nil && strings.HasPrefix(scheduler, "slurm") && l.stepStartedAll(tasks) {
		return fmt.Sprint(scheduler, ".", step), tasks
	}
	return scheduler, 0
}

// startedAll is false where a script gives each host's torchrun a launch of its own.
func (l launch) startedAll(tasks int) bool { return tasks >= max(l.number("GROUP_WORLD_SIZE"), 1) }

// stepStartedAll also allows for a step on each host with no torchrun.
func (l launch) stepStartedAll(tasks int) bool {
	if l.number("GROUP_WORLD_SIZE") == 0 && l.number("SLURM_STEP_NUM_NODES") == 1 {
		return tasks >= l.number("WORLD_SIZE")
	}
	return l.startedAll(tasks)
}

// torchrun keeps each worker's error file in a folder with a random name, which is the agent's own.
var agentFolder = regexp.MustCompile(`([^/]+)/attempt_\d+/\d+/error\.json$`)

func (l launch) torchrunOnOneHost() string {
	if l.number("GROUP_WORLD_SIZE") != 1 {
		return ""
	}
	if folder := agentFolder.FindStringSubmatch(l.text("TORCHELASTIC_ERROR_FILE")); folder != nil {
		return labelled("torchrun", strings.TrimPrefix(folder[1], "none_"))
	}
	return labelled("torchrun", joined(":", l.runID(), l.text("MASTER_PORT")))
}

func (l launch) runID() string {
	if id := l.text("TORCHELASTIC_RUN_ID"); id != "none" { // torchrun's default
		return id
	}
	return ""
}

// rendezvous is where the ranks meet, which torchrun and the Kubernetes operators all give.
// The first host may call itself localhost, and then does not know what the others call it.
func (l launch) rendezvous() string {
	host := strings.ToLower(l.text("MASTER_ADDR", "PET_MASTER_ADDR", "JAX_COORDINATOR_ADDRESS", "LWS_LEADER_ADDRESS"))
	address, _ := netip.ParseAddr(host)
	if host == "" || strings.HasPrefix(host, "localhost") || address.IsLoopback() || address.IsUnspecified() {
		return ""
	}
	return joined("@", l.runID(), joined(":", host, l.text("MASTER_PORT", "PET_MASTER_PORT")))
}

// hydraAddress is where MPICH's mpiexec listens. No variable names its job, but the proxy
// that starts a host's ranks has this address among its arguments.
func hydraAddress() string {
	const generations = 8
	pid := os.Getppid()
	for range generations {
		arguments := strings.Split(sysroot.Live.Text(fmt.Sprintf("/proc/%d/cmdline", pid)), "\x00")
		if at := slices.Index(arguments, "--control-port"); at > 0 && at+1 < len(arguments) && strings.HasSuffix(arguments[0], "hydra_pmi_proxy") {
			return arguments[at+1]
		}
		pid, _ = strconv.Atoi(statField(pid, parentField)) // zero has no files
	}
	return ""
}

// text is the first of the variables that has a value.
func (l launch) text(names ...string) string {
	for _, name := range names {
		if raw, _ := l(name); config.Clean(raw) != "" {
			return config.Clean(raw)
		}
	}
	return ""
}

func (l launch) number(name string) int {
	number, _ := strconv.Atoi(l.text(name)) // zero stands for unknown
	return number
}

func labelled(launcher, id string) string {
	if id == "" {
		return ""
	}
	return launcher + "-" + id
}

func joined(separator string, parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), separator)
}
