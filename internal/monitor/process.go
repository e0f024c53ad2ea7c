package monitor

import (
	"crypto/sha256"
	"fmt"
	"os"
	"strconv"
	"strings"

	"weft/internal/config"
	"weft/internal/host/sysroot"
	"weft/internal/wire"
)

// The innermost launcher comes first: torchrun often runs as one Slurm task.
var rankVariables = []string{"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"}

// Self names this process. Every copy of the library in it finds the same name.
func Self(host string, env config.Lookup) wire.Process {
	pid := os.Getpid()
	namespace, _ := os.Readlink("/proc/self/ns/pid") // without /proc, host and PID must do
	id := sha256.Sum256(fmt.Appendln(nil, host, pid, namespace, sysroot.Live.Text("/proc/sys/kernel/random/boot_id"), statField(pid, startTimeField)))
	return wire.Process{ID: fmt.Sprintf("%x", id[:6]), Host: host, PID: pid, Rank: rank(env)}.Clean()
}

func rank(env config.Lookup) string {
	for _, name := range rankVariables {
		raw, _ := env(name)
		if number, err := strconv.ParseUint(config.Clean(raw), 10, 24); err == nil {
			return strconv.FormatUint(number, 10)
		}
	}
	return ""
}

// Fields of /proc/PID/stat, counted from the one after the command's name.
const (
	stateField     = 0
	parentField    = 1
	startTimeField = 19
)

func statField(pid, field int) string {
	line := sysroot.Live.Text(fmt.Sprintf("/proc/%d/stat", pid))
	if fields := strings.Fields(line[strings.LastIndex(line, ")")+1:]); field < len(fields) {
		return fields[field]
	}
	return ""
}

// IsStopped reports whether a signal or a debugger has stopped a process.
func IsStopped(pid int) bool { return strings.EqualFold(statField(pid, stateField), "T") }

// IsOwnUser is false for a user from outside this user namespace, who is shown
// as nobody and so would pass for a process that runs as nobody.
func IsOwnUser(uid uint32) bool {
	const nobody = 65534
	return int(uid) == os.Geteuid() && (uid != nobody || seesEveryUser())
}

// seesEveryUser is false in a user namespace that maps only some.
func seesEveryUser() bool {
	return strings.Contains(sysroot.Live.Text("/proc/self/uid_map"), "4294967295")
}
