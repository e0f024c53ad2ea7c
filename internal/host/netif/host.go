package netif

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"weft/internal/fault"
	"weft/internal/host/sysroot"
)

const resolveTimeout = 5 * time.Second

// Links lists this host's interfaces in kernel order.
func Links() ([]Link, error) {
	if err := checkHeadroom(); err != nil {
		return nil, fault.Explain(fmt.Errorf("list network interfaces: %w", err))
	}
	return readLinks()
}

func readLinks() ([]Link, error) {
	interfaces, err := list(unix.RTM_GETLINK, unix.IfInfomsg{})
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	addrs, err := readAddrs()
	if err != nil {
		return nil, fmt.Errorf("list network addresses: %w", err)
	}
	hasDefault := defaultRouteLinks()
	links := make([]Link, len(interfaces))
	for i, m := range interfaces {
		index := int(m.header.Index)
		links[i] = Link{
			Name:         m.text(unix.IFLA_IFNAME),
			Index:        index,
			MTU:          m.number(unix.IFLA_MTU),
			Running:      m.header.Flags&unix.IFF_RUNNING != 0,
			Loopback:     m.header.Flags&unix.IFF_LOOPBACK != 0,
			Addrs:        addrs[index],
			DefaultRoute: hasDefault[index],
		}
	}
	return links, nil
}

// readAddrs returns each link's addresses. It leaves out those that cannot be bound
// because they have not passed IPv6's duplicate detection.
func readAddrs() (map[int][]netip.Prefix, error) {
	messages, err := list(unix.RTM_GETADDR, unix.IfAddrmsg{})
	addrs := map[int][]netip.Prefix{}
	for _, m := range messages {
		// On a point-to-point link, the second is the other end's.
		addr := cmp.Or(m.address(unix.IFA_LOCAL), m.address(unix.IFA_ADDRESS))
		if index := int(m.header.Index); addr.IsValid() && m.header.Flags&unix.IFA_F_TENTATIVE == 0 {
			addrs[index] = append(addrs[index], netip.PrefixFrom(addr, int(m.header.Prefixlen)))
		}
	}
	return addrs, err
}

// checkHeadroom guards the first file that the plugin opens. That starts Go's
// poller, which ends the process if it cannot get two descriptors of its own.
func checkHeadroom() error {
	const fileAndPoller = 3
	var held []int
	defer func() {
		for _, fd := range held {
			_ = unix.Close(fd) // an eventfd holds nothing
		}
	}()
	for range fileAndPoller {
		fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
		if err != nil {
			return err
		}
		held = append(held, fd)
	}
	return nil
}

// Resolve is the Resolver of this host.
func Resolve(host string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(context.Background(), resolveTimeout)
	defer cancel()
	return net.DefaultResolver.LookupNetIP(ctx, "ip", host)
}

// Describe adds what sysfs says of the interface.
func (i *Interface) Describe(root sysroot.Root) {
	dir := "/sys/class/net/" + i.Name
	speed, _ := strconv.Atoi(root.Text(dir + "/speed")) // virtual devices refuse
	i.SpeedMbps, i.PCIPath = max(speed, 0), root.PCIPath(dir+"/device")
}
