package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/monitor"
)

const (
	// EnvToken holds a secret that all tasks share.
	EnvToken = "WEFT_CLUSTER_TOKEN"
	// DefaultPort is where the leader listens.
	DefaultPort = 7471

	maxTasks = 1 << 16
	noRank   = -1
)

// Launch is a task's place in a check.
type Launch struct {
	// Rank is noRank where no launcher gives one. The task on the leader's host then leads.
	Rank, Size int
	// Leaders has addresses of the leader's host, of which one must work.
	Leaders []string
	Port    int
	// Hosts names all hosts, if they are known.
	Hosts []string
	// Name is the scheduler's for this host, if it has one.
	Name string
	// Key admits a task. It is the token, or else the job's id.
	Key string
}

type launcher struct {
	rank, size string
	// leaders says where rank 0 is, if the launcher does.
	leaders func(variables) []string
}

const slurmRank = "SLURM_PROCID"

// The innermost launcher comes first: torchrun often runs as one Slurm task.
var launchers = []launcher{
	{"RANK", "WORLD_SIZE", variables.masterAddress},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", variables.mpirunAddresses},
	{"PMI_RANK", "PMI_SIZE", func(v variables) []string { return v.localhostIf("MPI_LOCALNRANKS", "PMI_SIZE") }},
	{slurmRank, "SLURM_STEP_NUM_TASKS", func(variables) []string { return nil }},
	{slurmRank, "SLURM_NTASKS", func(variables) []string { return nil }},
}

// FindLaunch reads the launcher's variables. leader and hosts are the flags of those names, and may be empty.
func FindLaunch(env config.Lookup, leader, hosts string) (l Launch, err error) {
	v := variables(env)
	l = Launch{Rank: noRank, Port: DefaultPort, Key: v.key()}
	if v.text("MASTER_PORT") == strconv.Itoa(l.Port) {
		l.Port++
	}
	at := slices.IndexFunc(launchers, func(by launcher) bool { return v.text(by.rank) != "" && v.text(by.size) != "" })
	if at >= 0 {
		if err := l.readLauncher(v, launchers[at]); err != nil {
			return l, err
		}
	}
	if hosts != "" {
		if err := l.readHosts(config.Clean(hosts)); err != nil {
			return l, fmt.Errorf("--hosts %s: %w", config.Quote(hosts), err)
		}
	}
	if len(l.Leaders) == 0 && len(l.Hosts) > 0 {
		l.Leaders = l.Hosts[:1]
	}
	if leader != "" {
		var host string
		if host, l.Port, err = SplitAddress(leader, l.Port); err != nil {
			return l, fmt.Errorf("--leader: %w", err)
		} else if host != "" {
			l.Leaders = []string{host}
		}
	}
	switch {
	case l.Size == 0:
		return l, errors.New("found no launcher. Start one task on each host with srun, mpirun or torchrun, " +
			"or set RANK, WORLD_SIZE and MASTER_ADDR, or name the hosts as in --hosts node[01-16]")
	case l.Port == 0:
		return l, errors.New("--leader: no task could find the leader on port 0")
	case len(l.Leaders) == 0 && l.Size > 1:
		return l, errors.New("the launcher does not say where rank 0 runs. Name that host with --leader")
	}
	return l, nil
}

func (l *Launch) readLauncher(v variables, by launcher) error {
	rank, rankErr := strconv.Atoi(v.text(by.rank))
	size, sizeErr := strconv.Atoi(v.text(by.size))
	if rankErr != nil || sizeErr != nil || rank < 0 || rank >= size || size > maxTasks {
		return fmt.Errorf("%s and %s are not a rank from 0, and a larger number of tasks up to %d",
			config.Show(by.rank, v.text(by.rank)), config.Show(by.size, v.text(by.size)), maxTasks)
	}
	l.Rank, l.Size, l.Leaders = rank, size, by.leaders(v)
	return l.readSlurm(v, by)
}

// readSlurm takes what Slurm knows of the hosts, whichever launcher runs under it.
func (l *Launch) readSlurm(v variables, by launcher) error {
	isStep := v.text("SLURM_STEP_NUM_TASKS") != ""
	if by.rank == slurmRank && !isStep && v.text("ENVIRONMENT") == "BATCH" {
		return errors.New("a batch script runs on one host only. Start the check with srun")
	}
	// mpirun's ranks inherit Slurm's variables from another host, or from a step of mpirun's helpers.
	isTask := by.rank == slurmRank || isStep && v.text("OMPI_COMM_WORLD_RANK", "MPI_LOCALNRANKS") == ""
	list := v.text("SLURM_JOB_NODELIST", "SLURM_NODELIST")
	if isTask {
		list, l.Name = cmp.Or(v.text("SLURM_STEP_NODELIST"), list), v.text("SLURMD_NODENAME")
	}
	if list == "" {
		return nil
	}
	nodes, err := expandHosts(list)
	switch {
	case err != nil:
		return fmt.Errorf("the list of nodes from Slurm, %s: %w", config.Quote(list), err)
	case !isTask:
		l.Leaders = append(l.Leaders, nodes[0])
	case by.rank == slurmRank || len(nodes) > 1: // a script may give each host's torchrun a step of its own
		l.Hosts = nodes
	}
	return nil
}

// readHosts takes a list of hosts or their number.
func (l *Launch) readHosts(text string) error {
	count, err := strconv.Atoi(text)
	if err != nil {
		if l.Hosts, err = expandHosts(text); err != nil {
			return err
		}
		count = len(slices.Compact(slices.Sorted(slices.Values(l.Hosts))))
	}
	if count < 1 || count > maxTasks {
		return fmt.Errorf("the number of hosts is not from 1 to %d", maxTasks)
	}
	l.Size = cmp.Or(l.Size, count)
	return nil
}

// SplitAddress reads HOST, HOST:PORT or :PORT. An IPv6 address needs brackets only before a port.
func SplitAddress(typed string, defaultPort int) (host string, port int, err error) {
	address := config.Clean(typed)
	bare := strings.Trim(address, "[]")
	if _, err := netip.ParseAddr(bare); err == nil || !strings.Contains(address, ":") {
		return bare, defaultPort, nil
	}
	host, digits, err := net.SplitHostPort(address)
	number, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, fmt.Errorf("%s is not HOST or HOST:PORT, such as node2 or [fd00::2]:%d", config.Quote(typed), DefaultPort)
	}
	return host, int(number), nil
}

type variables config.Lookup

// text is the first of the variables that has a value.
func (v variables) text(names ...string) string {
	for _, name := range names {
		if raw, _ := v(name); config.Clean(raw) != "" {
			return config.Clean(raw)
		}
	}
	return ""
}

func (v variables) key() string {
	return cmp.Or(v.text(EnvToken), monitor.JobID(func(name string) (string, bool) {
		if name == "MASTER_ADDR" { // hosts may spell it differently
			return "leader", true
		}
		return v(name)
	}))
}

// masterAddress drops a port, which would be the launcher's own.
func (v variables) masterAddress() []string {
	address := v.text("MASTER_ADDR")
	if host, _, err := net.SplitHostPort(address); err == nil {
		address = host
	}
	return strings.Fields(address)
}

func (v variables) localhostIf(localTasks, allTasks string) []string {
	if v.text(localTasks) == v.text(allTasks) {
		return []string{"localhost"}
	}
	return nil
}

// mpirunAddresses guesses that rank 0 runs where mpirun does, or else on the next node.
// Open MPI 4 gives mpirun's addresses as in 7.0;tcp://10.0.0.1,10.1.0.1:4000.
func (v variables) mpirunAddresses() []string {
	if local := v.localhostIf("OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"); local != nil {
		return local
	}
	_, addresses, _ := strings.Cut(v.text("OMPI_MCA_orte_hnp_uri"), "tcp://")
	addresses, _, _ = strings.Cut(addresses, ":")
	return append(strings.Fields(strings.ReplaceAll(addresses, ",", " ")), firstRemoteNode(v.text("OMPI_MCA_orte_node_regex"))...)
}
