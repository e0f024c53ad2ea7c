package cluster

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/config"
)

func environment(pairs string) config.Lookup {
	return config.NewEnvironment(strings.Split(pairs, " ")).Lookup
}

const slurmStep = "SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=gpu[09-10] " +
	"SLURM_JOB_NODELIST=gpu[08-10] SLURMD_NODENAME=gpu10"

func TestEachLauncherGivesATaskItsPlace(t *testing.T) {
	both := []string{"gpu09", "gpu10"}
	for name, c := range map[string]struct {
		environ, leader, hosts string
		want                   Launch
	}{
		"three variables":  {"RANK=3 WORLD_SIZE=8 MASTER_ADDR=n0", "", "", Launch{Rank: 3, Size: 8, Leaders: []string{"n0"}, Port: 7471}},
		"as typed":         {"RANK='3' WORLD_SIZE=8\r MASTER_ADDR=\"n0\"", "", "", Launch{Rank: 3, Size: 8, Leaders: []string{"n0"}, Port: 7471}},
		"port is taken":    {"RANK=3 WORLD_SIZE=8 MASTER_ADDR=n0 MASTER_PORT=7471", "", "", Launch{Rank: 3, Size: 8, Leaders: []string{"n0"}, Port: 7472}},
		"address and port": {"RANK=3 WORLD_SIZE=8 MASTER_ADDR=n0:29500", "", "", Launch{Rank: 3, Size: 8, Leaders: []string{"n0"}, Port: 7471}},
		"only a port":      {"RANK=3 WORLD_SIZE=8 MASTER_ADDR=n0", ":9", "", Launch{Rank: 3, Size: 8, Leaders: []string{"n0"}, Port: 9}},
		"srun":             {slurmStep, "", "", Launch{Rank: 1, Size: 2, Leaders: both[:1], Port: 7471, Hosts: both, Name: "gpu10"}},
		"torchrun in srun": {
			slurmStep + " RANK=9 WORLD_SIZE=16 MASTER_ADDR=10.0.0.9", "", "",
			Launch{Rank: 9, Size: 16, Leaders: []string{"10.0.0.9"}, Port: 7471, Hosts: both, Name: "gpu10"},
		},
		"mpirun in Slurm": {
			slurmStep + " OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3", "", "", Launch{Rank: 2, Size: 3, Leaders: []string{"gpu08"}, Port: 7471},
		},
		"Open MPI 4": {
			"OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_MCA_orte_hnp_uri=7.0;tcp://10.0.0.1,10.1.0.1:4000", "", "",
			Launch{Rank: 2, Size: 3, Leaders: []string{"10.0.0.1", "10.1.0.1"}, Port: 7471},
		},
		"MPICH":             {"PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=1", "[fd00::1]:9", "", Launch{Rank: 1, Size: 4, Leaders: []string{"fd00::1"}, Port: 9}},
		"MPICH on one host": {"PMI_RANK=1 PMI_SIZE=4 MPI_LOCALNRANKS=4", "", "", Launch{Rank: 1, Size: 4, Leaders: []string{"localhost"}, Port: 7471}},
		"a list":            {"", "", "gpu09, gpu10\r\n", Launch{Rank: noRank, Size: 2, Leaders: both[:1], Port: 7471, Hosts: both}},
		"a number":          {"", "n0", "5", Launch{Rank: noRank, Size: 5, Leaders: []string{"n0"}, Port: 7471}},
	} {
		got, err := FindLaunch(environment(c.environ), c.leader, c.hosts)
		require.NoError(t, err, name)
		got.Key = ""
		assert.Equal(t, c.want, got, name)
	}
}

func TestALaunchThatCannotWorkIsExplained(t *testing.T) {
	for environ, words := range map[string]string{
		"":                      "found no launcher",
		"RANK=0":                "found no launcher",
		"PMI_RANK=1 PMI_SIZE=4": "Name that host with --leader",
		"RANK=4 WORLD_SIZE=4":   `RANK="4" and WORLD_SIZE="4" are not`,
		"RANK=x WORLD_SIZE=4":   `RANK="x"`,
		"SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NODELIST=n[1-":                           "its brackets do not match",
		"SLURM_PROCID=0 SLURM_NTASKS=2 SLURM_JOB_NODELIST=n[1-2] SLURM_JOB_ID=7 ENVIRONMENT=BATCH": "Start the check with srun",
	} {
		_, err := FindLaunch(environment(environ), "", "")
		assert.ErrorContains(t, err, words, environ)
	}
}

func TestALeadersAddressThatCannotWorkIsRefusedAtOnce(t *testing.T) {
	_, err := FindLaunch(environment("RANK=1 WORLD_SIZE=2 MASTER_ADDR=n0"), ":0", "")
	assert.ErrorContains(t, err, "port 0")
}

func TestTheKeyIsTheTokenOrElseTheJob(t *testing.T) {
	key := func(environ string) string { return variables(environment(environ)).key() }
	assert.Equal(t, "secret", key(slurmStep+" WEFT_CLUSTER_TOKEN=secret"))
	assert.NotEqual(t, key(slurmStep), key(strings.Replace(slurmStep, "JOB_ID=7", "JOB_ID=8", 1)))
	assert.NotEqual(t, key("MASTER_ADDR=n0 MASTER_PORT=1"), key("MASTER_ADDR=n0 MASTER_PORT=2"))
	assert.Equal(t, key("MASTER_ADDR=localhost MASTER_PORT=1"), key("MASTER_ADDR=10.0.0.1 MASTER_PORT=1"))
}

func TestSlurmsListsAreExpanded(t *testing.T) {
	for list, want := range map[string]string{
		"n1": "n1", "a,b[8-10],c": "a b8 b9 b10 c", "n[008-010,7]": "n008 n009 n010 n7", "r[1-2]n[1,3]-ib": "r1n1-ib r1n3-ib r2n1-ib r2n3-ib",
	} {
		hosts, err := expandHosts(list)
		require.NoError(t, err)
		assert.Equal(t, want, strings.Join(hosts, " "))
	}
	for _, list := range []string{"", ",", "n[", "n]", "n[]", "n[2-1]", "n[a]", "n[[1]]", "n[0-4000000000]", "n[0-999][0-999][0-999]"} {
		_, err := expandHosts(list)
		assert.Error(t, err, list)
	}
}

func TestAFoldedListExpandsToTheSameHosts(t *testing.T) {
	assert.Equal(t, "n[08-10,12],login,a-1", foldHosts([]string{"n10", "login", "n08", "n09", "n12", "a-1"}))
	random := rand.New(rand.NewPCG(1, 1))
	for range 500 {
		var hosts []string
		for range 1 + random.IntN(30) {
			stem := []string{"n", "r1n", "gpu-"}[random.IntN(3)]
			hosts = append(hosts, fmt.Sprintf("%s%0*d", stem, random.IntN(4), 95*random.IntN(2)+random.IntN(12)), stem)
		}
		expanded, err := expandHosts(foldHosts(hosts))
		require.NoError(t, err)
		require.ElementsMatch(t, distinct(hosts), expanded)
	}
}
