package tcp

// How sockets are made and set up.

import (
	"fmt"
	"net/netip"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/tcp/internal/sock"
)

// unsentLimit keeps a slow rail's socket from taking as many pieces as a fast rail's.
const unsentLimit = 32 << 10

func newSocket(addr netip.Addr) (sock.FD, error) {
	family := unix.AF_INET6
	if addr.Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, fault.Explain(fmt.Errorf("open a socket: %w", err))
	}
	sys.CloseFDOnFork(fd)
	return sock.FD(fd), nil
}

func sockaddr(nic netif.Interface, at netip.AddrPort) unix.Sockaddr {
	if at.Addr().Is4() {
		return &unix.SockaddrInet4{Addr: at.Addr().As4(), Port: int(at.Port())}
	}
	address := &unix.SockaddrInet6{Addr: at.Addr().As16(), Port: int(at.Port())}
	if at.Addr().IsLinkLocalUnicast() {
		address.ZoneId = uint32(nic.Index)
	}
	return address
}

// configure sets up a socket for the first of its paths.
func (r *rail) configure(fd sock.FD, p *path) {
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1)
	if p.isBulk && r.striped {
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, unsentLimit)
	}
	// As on RoCE, the class is the IP header's byte. Its two low bits are the kernel's.
	if tos := p.trafficClass & 0xFC; p.trafficClass > 0 {
		// An IPv4 rail may have sockets of either family.
		setOption(fd, unix.IPPROTO_IP, unix.IP_TOS, tos)
		setOption(fd, unix.IPPROTO_IPV6, unix.IPV6_TCLASS, tos)
	}
}

func setKeepAlive(fd sock.FD, on bool) {
	const idleSeconds = 10
	value := 0
	if on {
		value = 1
		setOption(fd, unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, idleSeconds)
	}
	setOption(fd, unix.SOL_SOCKET, unix.SO_KEEPALIVE, value)
}

// setOption is for options that a socket works without, as it must in some sandboxes.
func setOption(fd sock.FD, level, option, value int) {
	_ = unix.SetsockoptInt(int(fd), level, option, value)
}
