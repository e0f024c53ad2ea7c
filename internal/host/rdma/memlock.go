package rdma

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"weft/internal/advice"
	"weft/internal/fault"
	"weft/internal/host/sysroot"
)

// Unlimited is the Limit of a process that may lock any amount.
const Unlimited = math.MaxUint64

// LockedMemory is a process's allowance of memory that NICs may pin.
type LockedMemory struct {
	Limit  uint64 // Unlimited also if it cannot be read
	Pinned uint64
	// Exempt says that the process has CAP_IPC_LOCK where it counts.
	Exempt bool
}

// ReadLockedMemory reads the allowance of this process, or of the one that saved the tree.
func ReadLockedMemory(root sysroot.Root) LockedMemory {
	memory := LockedMemory{Limit: Unlimited}
	if limit, err := strconv.ParseUint(firstField(root.Text("/proc/self/limits"), "Max locked memory"), 10, 64); err == nil {
		memory.Limit = limit
	}
	status := root.Text("/proc/self/status")
	pinnedKiB, _ := strconv.ParseUint(firstField(status, "VmPin:"), 10, 64)
	capabilities, _ := strconv.ParseUint(firstField(status, "CapEff:"), 16, 64)
	// The root of a user namespace has every capability, but not over this limit.
	users := root.Text("/proc/self/uid_map")
	initial := users == "" || strings.HasSuffix(users, " 4294967295")
	memory.Pinned, memory.Exempt = pinnedKiB<<10, initial && capabilities&(1<<unix.CAP_IPC_LOCK) != 0
	return memory
}

func firstField(text, label string) string {
	for line := range strings.Lines(text) {
		if rest, found := strings.CutPrefix(line, label); found {
			for field := range strings.FieldsSeq(rest) {
				return field
			}
		}
	}
	return ""
}

// Check says why the process cannot pin that many more bytes, if it cannot.
func (m LockedMemory) Check(wanted uint64) error {
	if m.Exempt || m.Limit == Unlimited || m.Pinned+wanted <= m.Limit {
		return nil
	}
	return m.shortage(wanted)
}

func (m LockedMemory) shortage(wanted uint64) error {
	const lift = "Lift the limit: ulimit -l unlimited; Docker: --ulimit memlock=-1; systemd: LimitMEMLOCK=infinity; " +
		"Slurm: that line in slurmd's unit, and PropagateResourceLimitsExcept=MEMLOCK in slurm.conf"
	return portNotice(advice.Do(lift), "this process may lock only %s of memory, has %s pinned and wants %s more", size(m.Limit), size(m.Pinned), size(wanted))
}

// ExplainLockedMemory adds the limit and its cures to the error of a verbs call
// that had to pin about that many bytes, if the limit can be its cause. Other
// errors pass unchanged.
func ExplainLockedMemory(root sysroot.Root, err error, wanted uint64) error {
	if !errors.Is(err, unix.ENOMEM) && !errors.Is(err, unix.EPERM) {
		return err
	}
	// The kernel counts whole pages, and a queue's true size is the driver's secret.
	const margin = 16 << 20
	memory := ReadLockedMemory(root)
	if memory.Check(wanted+margin) == nil {
		return err
	}
	return fmt.Errorf("%w: %w", fault.Limit(err), memory.shortage(wanted))
}

func size(bytes uint64) string {
	for _, unit := range []struct {
		name  string
		bytes uint64
	}{{"GiB", 1 << 30}, {"MiB", 1 << 20}, {"KiB", 1 << 10}} {
		if bytes >= unit.bytes {
			return fmt.Sprintf("%.4g %s", float64(bytes)/float64(unit.bytes), unit.name)
		}
	}
	return fmt.Sprintf("%d bytes", bytes)
}
