package netif

// Questions to the kernel over netlink. Unlike /sys, netlink always answers for
// this process's network namespace.

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

var native = binary.NativeEndian

// attributes are a netlink message's, by type.
type attributes map[uint16][]byte

func parseAttributes(raw []byte) attributes {
	parsed := attributes{}
	for kind, value, rest := cutAttribute(raw); value != nil; kind, value, rest = cutAttribute(rest) {
		parsed[kind] = value
	}
	return parsed
}

// cutAttribute returns a nil value if there is no whole attribute.
func cutAttribute(raw []byte) (kind uint16, value, rest []byte) {
	if len(raw) < unix.SizeofRtAttr {
		return 0, nil, nil
	}
	length := int(native.Uint16(raw))
	if length < unix.SizeofRtAttr || length > len(raw) {
		return 0, nil, nil
	}
	return native.Uint16(raw[2:]) &^ unix.NLA_F_NESTED, raw[unix.SizeofRtAttr:length], raw[min(aligned(length), len(raw)):]
}

func aligned(length int) int { return (length + unix.RTA_ALIGNTO - 1) &^ (unix.RTA_ALIGNTO - 1) }

func (a attributes) has(kind uint16) bool { return a[kind] != nil }

func (a attributes) text(kind uint16) string { return unix.ByteSliceToString(a[kind]) }

func (a attributes) number(kind uint16) int {
	switch value := a[kind]; len(value) {
	case 4:
		return int(native.Uint32(value))
	case 8:
		return int(native.Uint64(value))
	}
	return 0
}

func (a attributes) address(kind uint16) netip.Addr {
	address, _ := netip.AddrFromSlice(a[kind]) // the zero address stands for none
	return address
}

// message is a netlink message whose fixed part is an H.
type message[H any] struct {
	header H
	attributes
}

func parseMessage[H any](raw []byte) (m message[H], ok bool) {
	size, err := binary.Decode(raw, native, &m.header)
	m.attributes = parseAttributes(raw[size:])
	return m, err == nil
}

func (m message[H]) encode(kind, flags uint16) []byte {
	// All headers have a fixed size.
	body, _ := binary.Append(nil, native, m.header)
	for kind, value := range m.attributes {
		body, _ = binary.Append(body, native, unix.RtAttr{Len: uint16(unix.SizeofRtAttr + len(value)), Type: kind})
		body = append(append(body, value...), make([]byte, aligned(len(value))-len(value))...)
	}
	raw, _ := binary.Append(nil, native, unix.NlMsghdr{Len: uint32(unix.SizeofNlMsghdr + len(body)), Type: kind, Flags: unix.NLM_F_REQUEST | flags})
	return append(raw, body...)
}

// list asks for all objects of a kind.
func list[H any](kind uint16, header H) ([]message[H], error) {
	return ask(kind, unix.NLM_F_DUMP, message[H]{header: header})
}

// ask returns the kernel's refusal as a bare errno.
func ask[H any](kind, flags uint16, request message[H]) (answers []message[H], err error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	defer unix.Close(fd)
	// The kernel answers within this call, and adds to a long answer within each read.
	if err := unix.Sendto(fd, request.encode(kind, flags), 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, fmt.Errorf("write to netlink: %w", err)
	}
	for buffer := make([]byte, 32<<10); ; {
		length, err := unix.Read(fd, buffer)
		if err != nil {
			return nil, fmt.Errorf("read from netlink: %w", err)
		}
		batch, _ := syscall.ParseNetlinkMessage(slices.Clone(buffer[:length])) // the kernel's are well formed
		for _, raw := range batch {
			switch raw.Header.Type {
			case unix.NLMSG_DONE:
				return answers, nil
			case unix.NLMSG_ERROR:
				return nil, unix.Errno(-int32(native.Uint32(raw.Data)))
			}
			if m, ok := parseMessage[H](raw.Data); ok {
				answers = append(answers, m)
			}
		}
		if flags&unix.NLM_F_DUMP == 0 {
			return answers, nil
		}
	}
}
