package netif

import (
	"encoding/binary"
	"net/netip"

	"go.uber.org/atomic"
	"golang.org/x/sys/unix"
)

// socketQuery is the kernel's inet_diag_req_v2.
type socketQuery struct {
	Family, Protocol, Extensions, _ uint8
	States                          uint32
	LocalPort, PeerPort             [2]byte
	Local, Peer                     [16]byte
	Interface                       uint32
	Cookie                          uint64
}

const (
	socketAnswerSize = 72 // of inet_diag_msg
	socketInfo       = 2  // INET_DIAG_INFO
	// These are places in tcp_info: of tcpi_total_retrans and tcpi_data_segs_out.
	retransmitsAt, sentAt = 100, 156
)

// Socket names a TCP connection whose descriptor a library keeps to itself.
type Socket struct{ query []byte }

// SocketBetween takes the connection's two ends, and the interface that it may be bound to.
func SocketBetween(local, peer netip.AddrPort, interfaceIndex int) Socket {
	q := socketQuery{
		Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, Extensions: 1 << (socketInfo - 1),
		States: ^uint32(0), Interface: uint32(interfaceIndex), Cookie: ^uint64(0),
	}
	if local.Addr().Is4() {
		q.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(q.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(q.PeerPort[:], peer.Port())
	copy(q.Local[:], local.Addr().AsSlice())
	copy(q.Peer[:], peer.Addr().AsSlice())
	return Socket{message[socketQuery]{header: q}.encode(unix.SOCK_DIAG_BY_FAMILY, 0)}
}

// socketDiag is what this process has learnt of the kernel.
var socketDiag diagRecord

// diagRecord gives up on a kernel that never answers, as each query may have it look for a module.
// One failure is no proof, since a closed connection gives the same error.
type diagRecord struct {
	answered atomic.Bool
	failures atomic.Int32
}

func (r *diagRecord) isHopeless() bool {
	const tries = 8
	return !r.answered.Load() && r.failures.Load() >= tries
}

func (r *diagRecord) note(answered bool) {
	if answered {
		r.answered.Store(true)
	} else {
		r.failures.Inc()
	}
}

// Packets returns how many with data the connection has sent, and how many of those were retransmits.
// It finds none if the connection has closed, or the kernel lacks tcp_diag. Unlike ask, it allocates nothing.
func (s Socket) Packets() (sent, retransmits uint32, found bool) {
	if socketDiag.isHopeless() {
		return 0, 0, false
	}
	defer func() { socketDiag.note(found) }()
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return 0, 0, false
	}
	defer unix.Close(fd)
	if _, err := unix.Write(fd, s.query); err != nil {
		return 0, 0, false
	}
	const first = unix.SizeofNlMsghdr + socketAnswerSize
	var answer [2048]byte
	length, err := unix.Read(fd, answer[:])
	if err != nil || length < first || native.Uint16(answer[4:]) != unix.SOCK_DIAG_BY_FAMILY {
		return 0, 0, false
	}
	for kind, value, rest := cutAttribute(answer[first:length]); value != nil; kind, value, rest = cutAttribute(rest) {
		if kind == socketInfo && len(value) >= sentAt+4 {
			return native.Uint32(value[sentAt:]), native.Uint32(value[retransmitsAt:]), true
		}
	}
	return 0, 0, false
}
