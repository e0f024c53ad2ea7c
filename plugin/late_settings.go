package plugin

// libfabric reads its variables once, for whoever in the process calls it first.
// That may have been MPI, before NCCL's configuration files or weft set any.

import (
	"slices"
	"strings"

	"weft/internal/host/sysroot"
	"weft/internal/sys/cenv"
)

func libfabricIsLoaded() bool {
	return strings.Contains(sysroot.Live.Text("/proc/self/maps"), "/libfabric.so")
}

// warnOfLateSettings names the variables that the process did not start with.
func (p *Plugin) warnOfLateSettings() {
	atStart := strings.Split(sysroot.Live.Text("/proc/self/environ"), "\x00")
	late := slices.DeleteFunc(cenv.Names(), func(name string) bool {
		value, _ := cenv.Lookup(name)
		return !strings.HasPrefix(name, "FI_") || slices.Contains(atStart, name+"="+value)
	})
	if len(late) == 0 {
		p.log.Infof("shares the libfabric that this process had loaded")
		return
	}
	p.log.Warnf("this process had loaded libfabric before weft, as MPI does, so %s may come too late to have any effect. "+
		"Set that in the environment of the job, not in the program or in nccl.conf", strings.Join(late, ", "))
}
