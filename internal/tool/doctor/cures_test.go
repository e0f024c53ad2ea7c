package doctor_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"weft/internal/host/netif"
	"weft/internal/host/sysroot"
	"weft/internal/host/sysroot/systree"
	"weft/internal/host/topo/topotest"
	"weft/internal/tool/doctor"
	"weft/internal/tool/doctor/probe"
	"weft/internal/tool/finding"
)

// user has the places where settings come from, and types cures into them as they are printed.
type user struct {
	t      *testing.T
	folder string
	// files has the lines of each file, by its path. The shell's are those of a job script.
	files map[string][]string
}

const (
	inShell  = "job.sh"
	inConf   = "nccl.conf"
	inModule = "module"
)

func (u *user) add(file, line string) {
	path := filepath.Join(u.folder, file)
	u.files[path] = append(u.files[path], line)
}

func (u *user) set(file, assignment string) {
	name, value, _ := strings.Cut(assignment, "=")
	u.add(file, map[string]string{inShell: "export " + name + "='" + value + "'", inConf: assignment, inModule: "setenv " + name + " {" + value + "}"}[file])
}

var (
	moduleLine = regexp.MustCompile(`^setenv (\w+) (?:\{(.*)\}|([^\s;"$\[]+))$`)
	places     = regexp.MustCompile(`(/\S+):(\d+)`)
	writeIn    = regexp.MustCompile(`(?i)\b(?:set|write) (setenv \w+ \S+|\w+=\S+)( in /\S+:\d+)?`)
	unsetName  = regexp.MustCompile(`(?i)\bunset ([A-Z]+_\w+)`)
	removeFrom = regexp.MustCompile(`(?i)\bremove \w+ from (.*)`)
)

func (u *user) follow(cure string) {
	replace := func(where, line string) {
		for _, place := range places.FindAllStringSubmatch(where, -1) {
			number, _ := strconv.Atoi(place[2])
			u.files[place[1]][number-1] = line
		}
	}
	for _, step := range writeIn.FindAllStringSubmatch(cure, -1) {
		if replace(step[2], step[1]); step[2] == "" {
			u.add(inShell, "export "+step[1])
		}
	}
	if step := unsetName.FindStringSubmatch(cure); step != nil {
		u.add(inShell, "unset "+step[1])
	}
	if step := removeFrom.FindStringSubmatch(cure); step != nil {
		replace(step[1], "")
	}
}

// findings loads the module, runs the job script and then doctor.
func (u *user) findings(root sysroot.Root) finding.List {
	for path, lines := range u.files {
		require.NoError(u.t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	}
	module := filepath.Join(u.folder, inModule)
	shell := exec.Command("sh", "-c", strings.Join(u.files[filepath.Join(u.folder, inShell)], "\n")+"\nexec /usr/bin/env -0")
	shell.Env = []string{"NCCL_NET_PLUGIN=weft", "_LMFILES_=" + module}
	for _, line := range u.files[module] {
		if parts := moduleLine.FindStringSubmatch(line); line != "" && assert.NotNil(u.t, parts, "Tcl would not take %s", line) {
			shell.Env = append(shell.Env, parts[1]+"="+parts[2]+parts[3])
		}
	}
	output, err := shell.Output()
	require.NoError(u.t, err)
	environ := strings.Split(string(output), "\x00")

	facts := healthyFacts("")
	facts.Links = append(facts.Links, netif.Link{Name: "eth2", Index: 9})
	facts.Env, _ = probe.ConfFiles{System: filepath.Join(u.folder, inConf)}.Read(environ)
	facts.Modules = probe.OriginsOf(facts.Env, environ).Modules
	facts.TopologyFile, facts.GraphFile = facts.Env["NCCL_TOPO_FILE"].Value, facts.Env["NCCL_GRAPH_FILE"].Value
	return doctor.Check(root, facts).Findings
}

func TestEveryCureWorksWhereTheValueCameFrom(t *testing.T) {
	root := systree.Build(t, topotest.Host("ff"), systree.Files{"/proc/self/limits": limits("unlimited", "524288")},
		infiniBandNIC("mlx5_0", onBus+"03.0", "0xffff", "0x0000"), infiniBandNIC("mlx5_1", onBus+"04.0", "0xffff", "0x0000"),
		infiniBandNIC("mlx5_10", onBus+"05.0", "0xffff", "0x0000"), infiniBandNIC("mlx5_2", onBus+"06.0"), portFile("mlx5_2", "state", "1: DOWN"))
	for i, assignment := range []string{
		`NCCL_SOCKET_IFNAME="eth0,eth1"`, "NCCL_SOCKET_IFNAME=eth0 # not eth1", "NCCL_SOCKET_IFNAME=^lo,^docker,^eth2", "NCCL_SOCKET_IFNAME=eht1",
		"NCCL_SOCKET_IFNAME=10.0.0.5", "NCCL_SOCKET_IFNAME==eth0,eth2", "NCCL_SOCKET_IFNAME=eth2", "NCCL_SOCKET_IFNAME=eth0,bond0", "NCCL_SOCKET_IFNAME=auto",
		"NCCL_SOCKET_IFNAME=eth[0-1]", "NCCL_SOCKET_IFNAME=$IFACE", "NCCL_SOCKET_FAMILY=AF_INET6", "NCCL_SOCKET_FAMILY=ipv4",
		`NCCL_COMM_ID="10.0.0.1:5000"`, "NCCL_COMM_ID=10.5.0.1:5000",
		"NCCL_IB_HCA=mlx5_[0-1]", "NCCL_IB_HCA=mlx5_1", "NCCL_IB_HCA=mlx4_0", "NCCL_IB_HCA=mlx5_2", "NCCL_IB_HCA=^mlx5", "NCCL_IB_HCA=mlx5_0:2", "NCCL_IB_HCA=mlx5_0,rdma1",
		"NCCL_IB_HCA=mlx5_[01]", "NCCL_IB_HCA=^mlx5_0,1", "NCCL_ALGO=CollNetDirect", "NCCL_ALGO=^Ring,Tree", "NCCL_IB_PKEY=0xffff",
		"NCCL_IB_PKEY=1", "NCCL_IB_TIMEOUT=2", "NCCL_IB_TIMEOUT=0", "NCCL_IB_RETRY_CNT=15", "NCCL_IB_GID_INDEX=auto", "NCCL_IB_TC=300", "NCCL_IB_DISABLE=true",
		"NCCL_IB_ADDR_RANGE=fd00::/64", "FI_PROVIDER=tcp; ofi_rxm", "NCCL_ALGO=ring; allreduce:tre", "NCCL_BUFFSIZE=4M", `NCCL_CROSS_NIC="1"`,
		"NCCL_GRAPH_FILE=/etc/gone.xml", "NCCL_TOPO_FILE=/etc/gone.xml",
	} {
		for j, files := range [][]string{{inShell}, {inConf}, {inModule}, {inShell, inConf}} {
			t.Run(fmt.Sprint(i, "-", j), func(t *testing.T) {
				t.Parallel()
				folder := t.TempDir()
				fresh := func() *user {
					u := &user{t, folder, map[string][]string{}}
					for _, file := range files {
						u.set(file, assignment)
					}
					return u
				}
				before := fresh().findings(root)
				require.NotEmpty(t, before, assignment)
				for _, f := range before {
					u := fresh()
					u.follow(f.Cure)
					assert.Empty(t, slices.DeleteFunc(u.findings(root), func(left finding.Finding) bool { return left.Severity == finding.Note }), "%s in %s, after: %s", assignment, files, f.Cure)
				}
			})
		}
	}
}
