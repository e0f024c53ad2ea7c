package control

import (
	"net"
	"net/netip"
	"syscall"

	"weft/internal/sys"

	"golang.org/x/sys/unix"
)

// withDescriptor does nothing if the socket is closed.
func withDescriptor(socket syscall.Conn, use func(fd int)) {
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// setOption is for options that every kernel has.
func setOption(socket syscall.Conn, level, option, value int) {
	withDescriptor(socket, func(fd int) { _ = unix.SetsockoptInt(fd, level, option, value) })
}

// bindToNIC does nothing if no NIC is named.
func bindToNIC(socket syscall.RawConn, nic string) (err error) {
	if nic != "" {
		_ = socket.Control(func(fd uintptr) { err = unix.BindToDevice(int(fd), nic) }) // the socket is new, so it is open
	}
	return err
}

// arrivalIndex returns the interface by which an accepted IPv4 connection came, or zero if that is not known.
func arrivalIndex(conn *net.TCPConn) (index int) {
	withDescriptor(conn, func(fd int) { index = sys.ArrivalIndex(fd) })
	return index
}

// tcpInfo returns nil if the connection is closed.
func tcpInfo(conn *net.TCPConn) (info *unix.TCPInfo) {
	withDescriptor(conn, func(fd int) {
		if got, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			info = got
		}
	})
	return info
}

func isReadable(fd uintptr) bool {
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0) // with no timeout it does not fail
	return ready > 0
}

// abort closes with a reset. Only the end of a session closes in good order, which
// is how the peer tells that from a broken connection.
func abort(conn *net.TCPConn) {
	_ = conn.SetLinger(0) // both fail only on a closed connection
	_ = conn.Close()
}

func addressOf(address net.Addr) netip.AddrPort {
	tcp, _ := address.(*net.TCPAddr)
	both := tcp.AddrPort()
	return netip.AddrPortFrom(both.Addr().Unmap(), both.Port())
}
