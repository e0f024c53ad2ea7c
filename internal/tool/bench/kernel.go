package bench

// What the kernel says of a stream over sockets. It holds for any plugin.

import (
	"maps"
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

// busy is the longest that a socket has had data unsent or unacknowledged, and was held back by neither end.
func (s sockets) busy(before sockets) (longest time.Duration) {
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

// waitsForLink says whether a socket has data queued, or has sent all it had and still waits for the network to deliver it.
// The kernel also holds back up to one frame for a moment to fill it, and a receiver may be slow to acknowledge one packet.
func waitsForLink(fd int) bool {
	const largestFrame, momentsPerSecond, longWaitMillis = 64 << 10, 10_000, 10
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil {
		return false
	}
	return uint64(info.Notsent_bytes) > min(largestFrame, info.Pacing_rate/momentsPerSecond) ||
		info.Last_data_sent >= longWaitMillis && info.Bytes_sent > info.Bytes_retrans+info.Bytes_acked+uint64(info.Snd_mss)
}

// watchBacklog measures how long the link holds a socket back, until the function that it returns is called.
// On a real wire, a sender that its core limits always has data unacknowledged too. Only samples of its queue tell it apart.
func watchBacklog() (stop func() time.Duration) {
	const period, leastQueued = 10 * time.Millisecond, 0.4
	before, done, wasQueued := readSockets(), make(chan struct{}), make(chan bool)
	go func() {
		var samples, queued float64
		for fds, ticks := slices.Collect(maps.Keys(before)), time.Tick(period); ; {
			select {
			case <-done:
				wasQueued <- queued >= leastQueued*samples
				return
			case <-ticks:
				if samples++; slices.ContainsFunc(fds, waitsForLink) {
					queued++
				}
			}
		}
	}()
	return func() time.Duration {
		if close(done); !<-wasQueued {
			return 0
		}
		return readSockets().busy(before)
	}
}
