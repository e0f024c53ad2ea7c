package site

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/test/internal/harness"
)

const slurmSettings = "SLURM_CONF=/run/slurm/slurm.conf"

const slurmConf = `
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SchedulerParameters=batch_sched_delay=0
StateSaveLocation=/run/slurm
SlurmctldPidFile=/run/slurm/controller.pid
SlurmdSpoolDir=/run/slurm/%%n
SlurmdPidFile=/run/slurm/%%n.pid
NodeName=node[1-%d] CPUs=1
PartitionName=all Nodes=ALL Default=YES
`

// startSlurm starts the controller on the login host, and a daemon on each of the others.
func startSlurm(t *testing.T, servers string, hosts cluster) {
	t.Helper()
	// Debian would make these links when it installs the packages.
	require.NoError(t, os.MkdirAll("/run/links/sbin", 0o755))
	for _, name := range []string{"slurmctld", "slurmd", "slurmstepd"} {
		require.NoError(t, os.Symlink(name+"-wlm", "/run/links/sbin/"+name))
	}
	addFiles(t, "/usr/sbin", servers+"/usr/sbin:/run/links/sbin")
	addFiles(t, "/usr/bin", servers+"/usr/bin")
	addFiles(t, "/usr/lib", servers+"/usr/lib")
	write(t, "/run/slurm/slurm.conf", fmt.Sprintf(slurmConf, len(hosts)))
	// Otherwise slurmd asks systemd for a cgroup.
	write(t, "/run/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")

	serve(t, fresh([]string{"slurmctld", "-D"}, slurmSettings))
	for _, host := range hosts {
		serve(t, fresh(on(host, "slurmd", "-D"), slurmSettings))
	}
	harness.Await(t, patience, "Slurm's nodes to be idle", func() bool {
		return strings.Count(shell(t, "sinfo --Node --noheader --format %T", slurmSettings).stdout, "idle\n") == len(hosts)
	})
}

const batchScript = `#!/bin/bash
#SBATCH --output=/run/job.log
trap 'touch /run/ended' EXIT
srun --ntasks-per-node=1 weft doctor --cluster --bad-hosts bad-hosts.txt || exit
srun echo training on "$SLURM_JOB_NODELIST"
`

// runBatch returns the job's output.
func runBatch(t *testing.T, options string) string {
	t.Helper()
	submitted := shell(t, "rm -f ended; sbatch "+options+" "+write(t, "/run/job.sh", batchScript), slurmSettings)
	require.Zero(t, submitted.status, submitted)
	harness.Await(t, patience, "the job to end", func() bool {
		_, err := os.Stat("/run/ended")
		return err == nil
	})
	return read(t, "/run/job.log")
}

func TestTheCheckGatesASlurmJobAndNamesTheNodesToExclude(t *testing.T) {
	t.Parallel()
	servers := debianServers(t)
	sandboxed(t, func() {
		hosts := newCluster(t, 3)
		startSlurm(t, servers, hosts)
		unplug(hosts[0])

		log := runBatch(t, "--nodes=3")
		assert.Contains(t, log, unplugged(hosts[0]))
		assert.NotContains(t, log, "training")
		assert.Equal(t, "node1\n", read(t, "/run/bad-hosts.txt"))

		// Slurm would choose node1 first. Without --quiet, srun says so if the last job has yet to free its nodes.
		const exclude = `--nodes=2 --exclude="$(cat bad-hosts.txt)"`
		assert.Equal(t, outcome{stdout: "node2\nnode3\n"}, shell(t, "srun --quiet "+exclude+" hostname | sort", slurmSettings))
		assert.Contains(t, runBatch(t, exclude), "training on node[2-3]")
		assert.Equal(t, outcome{stdout: "node1\nnode2\n"}, shell(t, "srun --quiet "+exclude+" hostname | sort", slurmSettings), "with no bad host")

		// Here mpirun starts its helpers with srun.
		done := shell(t, "salloc --nodelist=node[2-3] mpirun --allow-run-as-root weft doctor --cluster", slurmSettings)
		assertPassed(t, done, 2)
	})
}
