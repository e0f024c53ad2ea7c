package netif

// A socket that is bound to a NIC sends by that NIC, and hears only what arrives
// there. So binding is safe only where the peer is on the NIC's own subnet and its
// packets cannot come by another NIC. Elsewhere the kernel's routes decide, and
// the socket's source address lets a routing rule choose the NIC.

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"weft/internal/host/sysroot"
)

// Binder says for which peers a socket may be bound to one interface. The zero value allows none.
type Binder struct {
	own    netip.Addr
	subnet netip.Prefix
	// members lists the interfaces on that subnet, by index.
	members []int
}

// NewBinder takes all of the host's links.
func NewBinder(links []Link, nic Interface) Binder { return newBinder(sysroot.Live, links, nic) }

func newBinder(root sysroot.Root, links []Link, nic Interface) Binder {
	b := Binder{own: nic.Addr.WithZone("")}
	for _, link := range links {
		if i := slices.IndexFunc(link.Addrs, func(p netip.Prefix) bool { return p.Addr() == b.own }); i >= 0 && link.Index == nic.Index {
			b.subnet = link.Addrs[i].Masked()
		}
	}
	for _, link := range links {
		// Whatever its own subnet, another NIC may be on the same switch.
		if link.Index != nic.Index && !link.Loopback && b.own.Is4() && claimsOtherAddresses(root, link.Name) {
			return Binder{}
		}
		if slices.ContainsFunc(link.Addrs, b.subnet.Overlaps) {
			b.members = append(b.members, link.Index)
		}
	}
	return b
}

// claimsOtherAddresses reports whether a NIC may tell peers by ARP that it has another NIC's
// address. By default Linux does that both in its answers and in its own requests.
func claimsOtherAddresses(root sysroot.Root, name string) bool {
	setting := func(key string) (greatest int) {
		for _, scope := range []string{"all", name} {
			value, _ := strconv.Atoi(root.Text("/proc/sys/net/ipv4/conf/" + scope + "/" + key))
			greatest = max(greatest, value)
		}
		return greatest
	}
	ignore := setting("arp_ignore") // its other modes do not look at the NIC
	return ignore != 1 && ignore != 2 || setting("arp_announce") != 2
}

// CanBind reports whether a socket to peer may be bound to the interface.
func (b Binder) CanBind(peer netip.Addr) bool {
	// The kernel binds a link-local socket by itself.
	return b.subnet.Contains(peer) && !peer.IsLoopback() && !peer.IsLinkLocalUnicast() && slices.Contains(b.members, directLink(b.own, peer))
}

// directLink returns the interface by which the kernel reaches a neighbour. It
// returns zero if the way leads over a gateway, or to this host.
func directLink(from, to netip.Addr) (index int) {
	route := unix.RtMsg{Family: unix.AF_INET6, Dst_len: uint8(to.BitLen()), Src_len: uint8(from.BitLen())}
	if to.Is4() {
		route.Family = unix.AF_INET
	}
	attribute := unix.SizeofRtAttr + to.BitLen()/8
	header := unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + unix.SizeofRtMsg + 2*attribute), Type: unix.RTM_GETROUTE, Flags: unix.NLM_F_REQUEST}
	// All of these have a fixed size.
	request, _ := binary.Append(nil, binary.NativeEndian, header)
	request, _ = binary.Append(request, binary.NativeEndian, route)
	for kind, address := range map[uint16]netip.Addr{unix.RTA_DST: to, unix.RTA_SRC: from} {
		request, _ = binary.Append(request, binary.NativeEndian, unix.RtAttr{Len: uint16(attribute), Type: kind})
		request = append(request, address.AsSlice()...)
	}
	const typeAt = 7 // in struct rtmsg
	for _, m := range askKernel(request) {
		if m.Header.Type != unix.RTM_NEWROUTE || m.Data[typeAt] != unix.RTN_UNICAST {
			continue
		}
		attributes, _ := syscall.ParseNetlinkRouteAttr(&m) // the kernel's are well formed
		for _, a := range attributes {
			switch a.Attr.Type {
			case unix.RTA_GATEWAY, unix.RTA_VIA:
				return 0
			case unix.RTA_OIF:
				index = int(binary.NativeEndian.Uint32(a.Value))
			}
		}
	}
	return index
}

// askKernel returns nothing if netlink cannot be used.
func askKernel(request []byte) []syscall.NetlinkMessage {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil
	}
	defer unix.Close(fd)
	reply := make([]byte, 4<<10)
	_, _ = unix.Write(fd, request) // the kernel answers within this call, or the read fails
	length, _ := unix.Read(fd, reply)
	messages, _ := syscall.ParseNetlinkMessage(reply[:max(length, 0)])
	return messages
}
