package cores

import (
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

const (
	unlimited   = math.MaxInt
	cgroupMount = "sys/fs/cgroup"
)

// quotaCores returns the tightest CPU quota on this process, in whole cores.
func quotaCores(root fs.FS) int {
	cores := unlimited
	for line := range strings.SplitSeq(readText(root, "proc/self/cgroup"), "\n") {
		fields := strings.SplitN(line, ":", 3) // id, controllers, group
		if len(fields) != 3 {
			continue
		}
		controllers := fields[1]
		// Any ancestor can set a limit. Climbing also finds a container's own
		// group, which is mounted at the top but listed under the host's path.
		for group := path.Join("/", fields[2]); ; group = path.Dir(group) {
			if controllers == "" {
				cores = min(cores, quotaV2(root, path.Join(cgroupMount, group)))
			} else if slices.Contains(strings.Split(controllers, ","), "cpu") {
				cores = min(cores, quotaV1(root, path.Join(cgroupMount, controllers, group)),
					quotaV1(root, path.Join(cgroupMount, "cpu", group)))
			}
			if group == "/" {
				break
			}
		}
	}
	return cores
}

func quotaV2(root fs.FS, dir string) int {
	quota, period, _ := strings.Cut(readText(root, path.Join(dir, "cpu.max")), " ")
	return wholeCores(quota, period)
}

func quotaV1(root fs.FS, dir string) int {
	return wholeCores(readText(root, path.Join(dir, "cpu.cfs_quota_us")), readText(root, path.Join(dir, "cpu.cfs_period_us")))
}

// wholeCores rounds down, since a thread that spins past the quota stalls the whole group.
func wholeCores(quotaText, periodText string) int {
	quota, _ := strconv.Atoi(quotaText) // "max" and -1 mean no limit
	period, _ := strconv.Atoi(periodText)
	if quota <= 0 || period <= 0 {
		return unlimited
	}
	return quota / period
}
