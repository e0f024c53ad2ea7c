package netif

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
)

// Watch reports when an interface of this network namespace loses or regains
// its link. It may repeat itself. Closing the result ends it.
func Watch(g fault.Guard, changed func(name string, up bool)) (io.Closer, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_LINK}); err != nil {
		return nil, errors.Join(fmt.Errorf("subscribe to link events: %w", err), socket.Close())
	}
	g.Go(func() {
		buffer := make([]byte, 64<<10)
		for {
			length, err := socket.Read(buffer)
			news := buffer[:max(length, 0)]
			if errors.Is(err, unix.ENOBUFS) {
				// Events were lost, and one may have said that a link is back.
				news, err = syscall.NetlinkRIB(unix.RTM_GETLINK, unix.AF_UNSPEC)
			}
			if err != nil {
				return
			}
			reportLinks(news, changed)
		}
	})
	return socket, nil
}

func reportLinks(news []byte, changed func(name string, up bool)) {
	const flagsAt = 8                                // in struct ifinfomsg
	messages, _ := syscall.ParseNetlinkMessage(news) // the kernel's are well formed
	for _, m := range messages {
		if m.Header.Type != unix.RTM_NEWLINK && m.Header.Type != unix.RTM_DELLINK || len(m.Data) < unix.SizeofIfInfomsg {
			continue
		}
		up := m.Header.Type == unix.RTM_NEWLINK && binary.NativeEndian.Uint32(m.Data[flagsAt:])&unix.IFF_RUNNING != 0
		attributes, _ := syscall.ParseNetlinkRouteAttr(&m)
		for _, a := range attributes {
			if a.Attr.Type == unix.IFLA_IFNAME && m.Data[0] == unix.AF_UNSPEC {
				changed(unix.ByteSliceToString(a.Value), up)
			}
		}
	}
}
