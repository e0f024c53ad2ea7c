package faults

import (
	"errors"
	"net/netip"
	"os"
	"regexp"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

const descriptorLimit = 211

// exhaust lowers the limit and takes all descriptors but a few.
func (p *servant) exhaust(spare int) error {
	if err := unix.Setrlimit(unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: descriptorLimit, Max: descriptorLimit}); err != nil {
		return err
	}
	for {
		fd, err := unix.Dup(0)
		if errors.Is(err, unix.EMFILE) {
			return p.release(spare)
		} else if err != nil {
			return err
		}
		p.hoard = append(p.hoard, fd)
	}
}

func (p *servant) release(count int) (err error) {
	for _, fd := range p.hoard[:count] {
		err = errors.Join(err, unix.Close(fd))
	}
	p.hoard = p.hoard[count:]
	return err
}

var libfabricMapping = regexp.MustCompile(`/.*/libfabric\.so.*`)

// measure gives only the CPU time if no descriptor is free.
func measure(u *usage) error {
	var spent unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_SELF, &spent); err != nil {
		return err
	}
	u.CPU = time.Duration(spent.Utime.Nano() + spent.Stime.Nano())

	descriptors, descriptorsErr := os.ReadDir("/proc/self/fd")
	threads, threadsErr := os.ReadDir("/proc/self/task")
	mappings, mappingsErr := os.ReadFile("/proc/self/maps")
	if err := errors.Join(descriptorsErr, threadsErr, mappingsErr); err != nil && !errors.Is(err, unix.EMFILE) {
		return err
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
	return nil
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
