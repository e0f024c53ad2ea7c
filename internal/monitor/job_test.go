package monitor

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
)

func jobOf(assignments string) string {
	return JobID(config.NewEnvironment(strings.Fields(assignments)).Lookup)
}

func TestEveryRankOfAJobFindsTheSameID(t *testing.T) {
	const (
		step     = " SLURM_JOB_ID=41 SLURM_STEP_ID=2 SLURM_STEP_NUM_NODES=2 SLURM_STEP_NUM_TASKS=2 "
		ownStep  = " SLURM_JOB_ID=41 SLURM_STEP_NUM_NODES=1 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_ID="
		twoHosts = " GROUP_WORLD_SIZE=2 WORLD_SIZE=16 MASTER_PORT=29500 "
		oneHost  = " GROUP_WORLD_SIZE=1 MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none TORCHELASTIC_ERROR_FILE=/tmp/torchelastic_a/none_k3x9/attempt_0/"
	)
	for name, c := range map[string]struct {
		ranks []string
		want  string
	}{
		"nothing":                 {[]string{"", "RANK=1 WORLD_SIZE=2"}, ""},
		"srun":                    {[]string{step + "SLURM_PROCID=0", step + "SLURM_PROCID=1 PMIX_NAMESPACE=slurm.pmix.41.2"}, "slurm-41.2"},
		"old names and quotes":    {[]string{`SLURM_JOBID="41" SLURM_STEPID=02`}, "slurm-41.2"},
		"batch script":            {[]string{"SLURM_JOB_ID=41", "SLURM_JOB_ID=41 SLURM_STEP_ID=4294967290"}, "slurm-41"},
		"srun torchrun":           {[]string{step + twoHosts + "MASTER_ADDR=localhost", step + twoHosts + "MASTER_ADDR=n1 TORCHELASTIC_RESTART_COUNT=1"}, "slurm-41.2"},
		"a step for each agent":   {[]string{ownStep + "0" + twoHosts + "TORCHELASTIC_RUN_ID=x", ownStep + "1" + twoHosts + "TORCHELASTIC_RUN_ID=x"}, "slurm-41/torchrun-x"},
		"a step for each host":    {[]string{ownStep + "0 WORLD_SIZE=16", ownStep + "1 WORLD_SIZE=16"}, "slurm-41"},
		"a job in each task":      {[]string{step + oneHost + "0/error.json", step + oneHost + "1/error.json"}, "slurm-41.2/torchrun-k3x9"},
		"one task's torchrun":     {[]string{ownStep + "3" + oneHost + "0/error.json"}, "slurm-41.3"},
		"torchrun on one host":    {[]string{oneHost + "0/error.json", oneHost + "7/error.json"}, "torchrun-k3x9"},
		"torchrun on two":         {[]string{twoHosts + "TORCHELASTIC_RUN_ID=456 MASTER_ADDR=n1"}, "456@n1:29500"},
		"a master with no name":   {[]string{twoHosts + "MASTER_ADDR=localhost", twoHosts + "MASTER_ADDR=::1", twoHosts + "MASTER_ADDR=0.0.0.0"}, ""},
		"Open MPI 4 under Slurm":  {[]string{"SLURM_JOB_ID=41 OMPI_COMM_WORLD_SIZE=2 OMPI_MCA_ess_base_jobid=77", step + "OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=77"}, "mpi-77"},
		"Open MPI 5 by ssh":       {[]string{"PBS_JOBID=9.s OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=prterun-n1-8@1", "OMPI_COMM_WORLD_SIZE=2 PMIX_NAMESPACE=prterun-n1-8@1"}, "mpi-prterun-n1-8@1"},
		"MPI_Init with no mpirun": {[]string{step + "PMIX_NAMESPACE=singleton.1", step + "PMIX_NAMESPACE=singleton.2"}, "slurm-41.2"},
		"Hydra, out of sight":     {[]string{"SLURM_JOB_ID=41 MPI_LOCALNRANKS=1 PMI_SIZE=2", step + "MPI_LOCALNRANKS=1 PMI_SIZE=2"}, "slurm-41"},
		"Intel MPI":               {[]string{"LSB_JOBID=5 MPI_LOCALNRANKS=1 PMI_SIZE=2 I_MPI_HYDRA_UUID=ab"}, "lsf-5/mpi-ab"},
		"PBS":                     {[]string{"PBS_JOBID=9[3].server"}, "pbs-9[3].server"},
		"PBS with PALS":           {[]string{"PBS_JOBID=9.s PALS_APID=cd"}, "pbs-9.s/mpi-cd"},
		"an LSF array":            {[]string{"LSB_JOBID=5 LSB_BATCH_JID=5[2]"}, "lsf-5[2]"},
		"a PyTorchJob":            {[]string{"MASTER_ADDR=llm-master-0 MASTER_PORT=23456", "PET_MASTER_ADDR=llm-master-0 PET_MASTER_PORT=23456"}, "llm-master-0:23456"},
	} {
		for _, rank := range c.ranks {
			assert.Equal(t, c.want, jobOf(rank), "%s: %s", name, rank)
		}
	}
}

func TestLongIDsStayShortAndApart(t *testing.T) {
	long := "PBS_JOBID=\x1b" + strings.Repeat("x", 500)
	first, second := jobOf(long+"1"), jobOf(long+"2")
	assert.NotEqual(t, first, second)
	assert.Len(t, first, MaxJobID)
	assert.NotContains(t, first, "\x1b")
}

// A shell poses as MPICH's proxy, and starts this test again below a wrapper script.
func TestMPICHsProxyNamesTheJob(t *testing.T) {
	if os.Getenv("HYDI_CONTROL_FD") != "" {
		fmt.Println(JobID(os.LookupEnv))
		return
	}
	proxy := exec.Command("sh", "-c", `sh -c '"$0" -test.run=MPICHsProxy; :' "$0"; :`, os.Args[0], "--control-port", "n1:43175")
	proxy.Args[0], proxy.Env = "/usr/bin/hydra_pmi_proxy", []string{"HYDI_CONTROL_FD=7", "PMI_SIZE=2", "GORACE=atexit_sleep_ms=0", "PATH=" + os.Getenv("PATH")}
	output, err := proxy.Output()
	require.NoError(t, err)
	assert.Contains(t, string(output), "mpi-n1:43175\n")
}
