package bench

// What the kernel says of a stream over sockets. It holds for any plugin.

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot"
)

// interfaces has the bytes that each interface has sent, and those that it has received.
type interfaces map[string][2]uint64

// readInterfaces does not use /sys, which may show another network namespace.
func readInterfaces() interfaces {
	const sentColumn, receivedColumn = 8, 0
	all := interfaces{}
	for line := range strings.Lines(sysroot.Live.Text("/proc/self/net/dev")) {
		name, columns, _ := strings.Cut(line, ":")
		if counts := strings.Fields(columns); len(counts) > sentColumn {
			sent, _ := strconv.ParseUint(counts[sentColumn], 10, 64)
			received, _ := strconv.ParseUint(counts[receivedColumn], 10, 64)
			all[strings.TrimSpace(name)] = [2]uint64{sent, received}
		}
	}
	return all
}

// carrier names the interface that has sent (role 0) or received (role 1) most of a stream, unless the device's own did.
// It is empty too for a device that is no interface, and where the kernel keeps no counts.
func (now interfaces) carrier(before interfaces, role int, bytes uint64, device string) (name string) {
	var own uint64
	most, members := bytes/2, strings.Split(device, "+")
	for other, counts := range now {
		added := counts[role] - min(before[other][role], counts[role])
		if slices.Contains(members, other) {
			own += added
		} else if added > most {
			name, most = other, added
		}
	}
	if _, isInterface := now[members[0]]; !isInterface || own >= bytes/2 {
		return ""
	}
	return name
}

// sockets has the state of this process's TCP sockets, by descriptor.
type sockets map[int]*unix.TCPInfo

func readSockets() sockets {
	all := sockets{}
	for _, name := range sysroot.Live.List("/proc/self/fd") {
		fd, _ := strconv.Atoi(name)
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			all[fd] = info
		}
	}
	return all
}

// sent counts packets since an earlier reading. Repeats that the receiver has reported as needless are no losses.
func (s sockets) sent(before sockets) (packets, resent uint64) {
	for fd, now := range s {
		if then := before[fd]; then != nil && then.Data_segs_out <= now.Data_segs_out {
			repeats := now.Total_retrans - then.Total_retrans
			packets += uint64(now.Data_segs_out - then.Data_segs_out)
			resent += uint64(repeats - min(now.Dsack_dups-then.Dsack_dups, repeats))
		}
	}
	return packets, resent
}

// backlog is the longest that a socket has had data to send, and was held back by neither end.
func (s sockets) backlog(before sockets) (longest time.Duration) {
	onLink := func(info *unix.TCPInfo) time.Duration {
		if info == nil {
			return 0
		}
		return time.Duration(info.Busy_time-info.Rwnd_limited-info.Sndbuf_limited) * time.Microsecond
	}
	for fd, info := range s {
		longest = max(longest, onLink(info)-onLink(before[fd]))
	}
	return longest
}
