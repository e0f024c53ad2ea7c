package tcp

import (
	"errors"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"

	"weft/internal/config"
	"weft/internal/host/netif"
)

const (
	// The kernel holds a silent connection this long without a descriptor.
	deferAcceptSeconds = 30
	// backlog is as long as the kernel allows.
	backlog = 1 << 16
)

// ports are a rail's listening sockets, as netif.Ports describes them. Most rails need only the plain one.
type ports struct {
	allowed                 config.PortRange
	plain, bound, linkLocal port
	closed                  bool
}

// port is one of them. The zero value is not open.
type port struct {
	file  *os.File
	at    netip.AddrPort
	index int // of the NIC
}

// open opens those that are needed and missing, and passes each new one to serve. Any but the
// plain one may fail, as peers can do without it.
func (s *ports) open(nic netif.Interface, own, peer netif.Sharing, serve func(*os.File)) (netif.Ports, error) {
	ensure := func(p *port, addr netip.Addr, bound bool) (err error) {
		if s.closed || p.file != nil && p.at.Addr() == addr && p.index == nic.Index {
			return nil
		}
		p.close()
		if *p, err = netif.ListenInRange(s.allowed, addr, func(at netip.AddrPort) (port, error) { return listen(nic, at, bound) }); err == nil {
			serve(p.file)
		}
		return err
	}
	if err := ensure(&s.plain, nic.Addr, false); err != nil {
		return netif.Ports{}, err
	}
	opened := netif.Ports{Plain: s.plain.at, Sharing: own}
	if own == netif.Apart && peer == netif.Apart {
		return opened, nil
	}
	// A range may have been sized with no port to spare, so there it takes a lost link.
	mayBind := own == netif.Stranded || own != netif.Apart && s.allowed == config.PortRange{}
	if mayBind && ensure(&s.bound, nic.Addr, true) == nil {
		opened.Bound = s.bound.at.Port()
	}
	if addr := nic.LinkLocal(); addr.IsValid() && addr != nic.Addr.WithZone("") && ensure(&s.linkLocal, addr, false) == nil {
		opened.LinkLocal = s.linkLocal.at
	}
	return opened, nil
}

func listen(nic netif.Interface, at netip.AddrPort, toNIC bool) (port, error) {
	fd, err := newSocket(at.Addr())
	if err != nil {
		return port{}, err
	}
	setOption(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1)
	setOption(fd, unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, deferAcceptSeconds)
	if toNIC {
		err = unix.BindToDevice(int(fd), nic.Name)
	}
	if err == nil {
		err = unix.Bind(int(fd), sockaddr(nic, at))
	}
	if err == nil {
		err = unix.Listen(int(fd), backlog)
	}
	var name unix.Sockaddr
	if err == nil {
		name, err = unix.Getsockname(int(fd))
	}
	var number int
	switch name := name.(type) {
	case *unix.SockaddrInet4:
		number = name.Port
	case *unix.SockaddrInet6:
		number = name.Port
	default:
		return port{}, errors.Join(err, unix.Close(int(fd)))
	}
	return port{os.NewFile(uintptr(fd), "listener"), netip.AddrPortFrom(at.Addr(), uint16(number)), nic.Index}, nil
}

func (p *port) close() {
	if p.file != nil {
		_ = p.file.Close() // a second call is the only one to fail
	}
}

func (s *ports) close() {
	s.closed = true
	s.plain.close()
	s.bound.close()
	s.linkLocal.close()
}
