package harness

import (
	"errors"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// DescriptorLimit is that of a rank after ExhaustDescriptors.
const DescriptorLimit = 211

// Usage is what a rank's process holds. With no descriptor free, it has only the CPU time.
type Usage struct {
	Descriptors, Threads int
	Connections          int // established, over TCP
	CPU                  time.Duration
	Listeners            []netip.AddrPort
	Libfabric            string // the file that is mapped
}

// exhaust lowers the limit and takes all descriptors but a few.
func (s *server) exhaust(spare int) error {
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: DescriptorLimit, Max: DescriptorLimit}); err != nil {
		return err
	}
	for {
		switch fd, err := unix.Dup(0); {
		case err == nil:
			s.takenDescriptors = append(s.takenDescriptors, fd)
		case !errors.Is(err, unix.EMFILE):
			return err
		case holdsOnlyLastingDescriptors():
			return s.release(spare)
		}
	}
}

// holdsOnlyLastingDescriptors is false while one is free, or serves a call to the snapshot socket from another test's process.
func holdsOnlyLastingDescriptors() bool {
	for fd := range DescriptorLimit {
		name, err := unix.Getsockname(fd)
		if local, isLocal := name.(*unix.SockaddrUnix); isLocal && strings.HasPrefix(local.Name, "@weft/") {
			if listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listens != 1 {
				return false
			}
		} else if errors.Is(err, unix.EBADF) {
			if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil { // O_PATH gives EBADF too
				return false
			}
		}
	}
	return true
}

func (s *server) release(count int) (err error) {
	for _, fd := range s.takenDescriptors[:count] {
		err = errors.Join(err, unix.Close(fd))
	}
	s.takenDescriptors = s.takenDescriptors[count:]
	return err
}

var libfabricMapping = regexp.MustCompile(`/.*/libfabric\.so.*`)

func measure() (u Usage, err error) {
	var spent unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_SELF, &spent); err != nil {
		return u, err
	}
	u.CPU = time.Duration(spent.Utime.Nano() + spent.Stime.Nano())

	descriptors, descriptorsErr := os.ReadDir("/proc/self/fd")
	threads, threadsErr := os.ReadDir("/proc/self/task")
	mappings, mappingsErr := os.ReadFile("/proc/self/maps")
	if err := errors.Join(descriptorsErr, threadsErr, mappingsErr); err != nil && !errors.Is(err, unix.EMFILE) {
		return u, err
	}
	u.Descriptors, u.Threads, u.Libfabric = len(descriptors), len(threads), string(libfabricMapping.Find(mappings))
	for _, entry := range descriptors {
		fd, _ := strconv.Atoi(entry.Name())
		if address := listeningAt(fd); address.IsValid() {
			u.Listeners = append(u.Listeners, address)
		} else if tcp, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil && tcp.State == unix.BPF_TCP_ESTABLISHED {
			u.Connections++
		}
	}
	return u, nil
}

func listeningAt(fd int) netip.AddrPort {
	if listening, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN); listening == 1 {
		switch name, _ := unix.Getsockname(fd); at := name.(type) {
		case *unix.SockaddrInet4:
			return netip.AddrPortFrom(netip.AddrFrom4(at.Addr), uint16(at.Port))
		case *unix.SockaddrInet6:
			return netip.AddrPortFrom(netip.AddrFrom16(at.Addr), uint16(at.Port))
		}
	}
	return netip.AddrPort{}
}

// resetConnections ends this process's TCP connections with a reset at both
// ends, as a firewall does that has lost its state.
func resetConnections(controlToo bool) error {
	entries, err := os.ReadDir("/proc/self/fd")
	for _, entry := range entries {
		number, _ := strconv.Atoi(entry.Name())
		// The number may pass to another socket meanwhile. A copy cannot.
		fd, gone := unix.FcntlInt(uintptr(number), unix.F_DUPFD_CLOEXEC, 0)
		if gone != nil {
			continue
		}
		info, notTCP := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		// Only the control channel asks for keep-alives.
		control, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE)
		if notTCP == nil && info.State == unix.BPF_TCP_ESTABLISHED && (control == 0 || controlToo) {
			nowhere := unix.RawSockaddr{Family: unix.AF_UNSPEC}
			if _, _, errno := unix.Syscall(unix.SYS_CONNECT, uintptr(fd), uintptr(unsafe.Pointer(&nowhere)), unsafe.Sizeof(nowhere)); errno != 0 {
				err = errors.Join(err, errno)
			}
		}
		err = errors.Join(err, unix.Close(fd))
	}
	return err
}

// Median takes the upper of two middle values.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
