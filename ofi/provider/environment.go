package provider

// What weft sets for a provider, in libfabric's environment.

import (
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/sys/cenv"
	"weft/ofi/libfabric"
)

// Default is a variable that weft sets before the provider starts, unless it is set.
type Default struct {
	Name, Value, Why string
	// applies is nil for one that always does.
	applies func(release libfabric.Version) bool
}

// SetDefaults returns those that it has set.
func (p Provider) SetDefaults(release libfabric.Version) (set []Default) {
	for _, d := range p.defaults {
		if _, isSet := cenv.Lookup(d.Name); isSet || d.applies != nil && !d.applies(release) {
			continue
		}
		if cenv.Set(d.Name, d.Value) == nil { // it fails only with no memory left
			set = append(set, d)
		}
	}
	return set
}

// UnsafeSetting returns the user's setting with which the provider can crash, if there is one.
func (p Provider) UnsafeSetting() (shown string, found bool) {
	value, isSet := cenv.Lookup(p.NeedsOn)
	return config.Show(p.NeedsOn, value), isSet && !isOn(p.NeedsOn)
}

// isOn reads a switch as libfabric does: any word that it does not know leaves it off.
func isOn(name string) bool {
	value, _ := cenv.Lookup(name)
	return slices.Contains([]string{"1", "true", "yes", "on"}, strings.ToLower(value))
}

// usesNoHugePages reports whether efa's fork support is safe. With huge pages it aborts, or opens no NIC.
func usesNoHugePages(libfabric.Version) bool {
	_, inVerbs := cenv.Lookup("RDMAV_HUGEPAGES_SAFE")
	return !inVerbs && !isOn("FI_EFA_USE_HUGE_PAGE")
}

func before(major, minor uint16) func(libfabric.Version) bool {
	return func(release libfabric.Version) bool { return release < libfabric.NewVersion(major, minor) }
}

// tryUserfaultfd makes the call as that release would. Containers often deny it.
func tryUserfaultfd(release libfabric.Version) error {
	const userModeOnly = 1
	flags := unix.O_CLOEXEC | unix.O_NONBLOCK
	if release >= libfabric.NewVersion(2, 0) {
		flags |= userModeOnly
	}
	fd, _, errno := unix.Syscall(unix.SYS_USERFAULTFD, uintptr(flags), 0, 0)
	if errno != 0 {
		return errno
	}
	return unix.Close(int(fd))
}

func hasUserfaultfd(release libfabric.Version) bool { return tryUserfaultfd(release) == nil }

// whyCXIRefuses tells apart two causes that can have one error code.
func whyCXIRefuses(release libfabric.Version, code libfabric.Errno) string {
	if monitor, _ := cenv.Lookup(cacheMonitor); monitor == "userfaultfd" {
		if err := tryUserfaultfd(release); err != nil && code.Is(err) {
			return fmt.Sprintf("%s=userfaultfd needs a system call that this process is denied. Unset it", cacheMonitor)
		}
	}
	if !code.Is(unix.ENOSYS) {
		return ""
	}
	return "The job has no Slingshot network service, which Slurm leaves out of one-node jobs: start it with --network=single_node_vni"
}
