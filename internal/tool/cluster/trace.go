package cluster

// A trace shows where a cable leads, whatever the addresses on it. Each end broadcasts a few datagrams by its NIC,
// and notes the interfaces at which the other's arrive.

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"net"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/tool/bench"
)

const (
	traceBursts, traceGap = 5, 150 * time.Millisecond
	// A trace's handle is its UDP port, and then random bytes.
	traceHandleSize = 18
)

type trace struct {
	*net.UDPConn
	handle []byte
	link   int
	// sources are the IPv4 addresses of all rails. A peer's reverse path filter passes only that of the rail that the cable leads to.
	sources []netip.Addr
}

func openTrace(netdev string, nics []NIC) (*trace, error) {
	link, err := net.InterfaceByName(netdev)
	if err != nil {
		return nil, err
	}
	conn, err := net.ListenUDP("udp", nil)
	if err != nil {
		return nil, err
	}
	t := &trace{UDPConn: conn, handle: make([]byte, traceHandleSize), link: link.Index}
	rand.Read(t.handle)
	binary.BigEndian.PutUint16(t.handle, conn.LocalAddr().(*net.UDPAddr).AddrPort().Port())
	for _, nic := range nics {
		if prefix, _ := netip.ParsePrefix(nic.Address); prefix.Addr().Is4() {
			t.sources = append(t.sources, prefix.Addr())
		}
	}
	raw, _ := conn.SyscallConn() // it is open
	// The host may lack either family.
	return t, raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	})
}

// Run gives as In.Carrier an interface that has heard the other end, unless the NIC's own has. In.Moved says that any has.
func (t *trace) Run(_ context.Context, _ int, peerHandle []byte) (result bench.TrialResult, err error) {
	if len(peerHandle) != traceHandleSize {
		return result, errOutOfTurn
	}
	heard := map[int]bool{}
	for range traceBursts {
		t.broadcast(peerHandle)
		if err := t.SetReadDeadline(time.Now().Add(traceGap)); err != nil {
			return result, err
		}
		t.listen(heard)
	}
	result.In.Moved = len(heard) > 0
	for _, index := range sortedKeys(heard) {
		if link, err := net.InterfaceByIndex(index); err == nil && !heard[t.link] {
			result.In.Carrier = link.Name
		}
	}
	return result, nil
}

// broadcast ignores errors, as a datagram that cannot leave is just not heard.
func (t *trace) broadcast(handle []byte) {
	port := binary.BigEndian.Uint16(handle)
	for _, source := range t.sources {
		from := unix.PktInfo4(&unix.Inet4Pktinfo{Ifindex: int32(t.link), Spec_dst: source.As4()})
		_, _, _ = t.WriteMsgUDPAddrPort(handle, from, netip.AddrPortFrom(netip.AddrFrom4([4]byte{255, 255, 255, 255}), port))
	}
	from := unix.PktInfo6(&unix.Inet6Pktinfo{Ifindex: uint32(t.link)})
	_, _, _ = t.WriteMsgUDPAddrPort(handle, from, netip.AddrPortFrom(netip.IPv6LinkLocalAllNodes(), port))
}

// listen reads until the deadline.
func (t *trace) listen(heard map[int]bool) {
	datagram, control := make([]byte, traceHandleSize), make([]byte, 256)
	for {
		size, controlSize, _, _, err := t.ReadMsgUDPAddrPort(datagram, control)
		if err != nil {
			return
		}
		messages, _ := unix.ParseSocketControlMessage(control[:controlSize])
		if !bytes.Equal(datagram[:size], t.handle) || len(messages) == 0 {
			continue
		}
		info := messages[0].Data // struct in_pktinfo begins with the interface, and in6_pktinfo ends with it
		if messages[0].Header.Level == unix.IPPROTO_IPV6 {
			info = info[net.IPv6len:]
		}
		heard[int(binary.NativeEndian.Uint32(info))] = true
	}
}
