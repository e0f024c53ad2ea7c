package netif

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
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
	links, err := readLinks()
	for i, link := range links {
		links[i].BMC = link.Kind == "" && isBMC(link.Name)
	}
	return links, err
}

// isBMC tells a BMC's emulated adapter from a real one with the same driver by its speed.
func isBMC(name string) bool {
	const slowestAdapter = 1000
	driver, _ := driverOf(name)
	return slices.Contains([]string{"cdc_ether", "cdc_eem", "cdc_ncm", "cdc_subset", "rndis_host"}, driver) && linkSpeed(name) < slowestAdapter
}

func readLinks() ([]Link, error) {
	interfaces, err := list(unix.RTM_GETLINK, unix.IfInfomsg{})
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	addrs, tentative, err := readAddrs()
	if err != nil {
		return nil, fmt.Errorf("list network addresses: %w", err)
	}
	hasDefault := defaultRouteLinks()
	links := make([]Link, len(interfaces))
	for i, m := range interfaces {
		index, info := int(m.header.Index), parseAttributes(m.attributes[unix.IFLA_LINKINFO])
		links[i] = Link{
			Name:         m.text(unix.IFLA_IFNAME),
			Index:        index,
			MTU:          m.number(unix.IFLA_MTU),
			Running:      m.header.Flags&unix.IFF_RUNNING != 0,
			Loopback:     m.header.Flags&unix.IFF_LOOPBACK != 0,
			Addrs:        addrs[index],
			DefaultRoute: hasDefault[index],
			Tentative:    tentative[index],
			Kind:         info.text(unix.IFLA_INFO_KIND),
		}
		if info.text(unix.IFLA_INFO_SLAVE_KIND) != "vrf" { // whose members keep their addresses
			links[i].Master = m.number(unix.IFLA_MASTER)
		}
		if !m.has(unix.IFLA_LINK_NETNSID) {
			links[i].Lower = m.number(unix.IFLA_LINK)
		}
	}
	return links, nil
}

// readAddrs returns each link's addresses. It leaves out those that cannot be bound
// because they have not passed IPv6's duplicate detection.
func readAddrs() (addrs map[int][]netip.Prefix, tentative map[int]bool, err error) {
	messages, err := list(unix.RTM_GETADDR, unix.IfAddrmsg{})
	addrs, tentative = map[int][]netip.Prefix{}, map[int]bool{}
	for _, m := range messages {
		// On a point-to-point link, the second is the other end's.
		addr := cmp.Or(m.address(unix.IFA_LOCAL), m.address(unix.IFA_ADDRESS))
		switch index := int(m.header.Index); {
		case !addr.IsValid() || m.header.Flags&unix.IFA_F_DADFAILED != 0:
		case m.header.Flags&unix.IFA_F_TENTATIVE != 0:
			tentative[index] = true
		default:
			addrs[index] = append(addrs[index], netip.PrefixFrom(addr, int(m.header.Prefixlen)))
		}
	}
	return addrs, tentative, err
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

// Describe adds the interface's speed and its place on the PCI bus.
func (i *Interface) Describe(root sysroot.Root) {
	dir := "/sys/class/net/" + i.Name
	speed, _ := strconv.Atoi(root.Text(dir + "/speed")) // virtual devices refuse
	i.SpeedMbps, i.PCIPath = max(speed, 0), root.PCIPath(dir+"/device")
	if root != sysroot.Live {
		return
	}
	// /sys may show the NICs of another network namespace.
	if driver, busID := driverOf(i.Name); sysroot.IsBusID(busID) {
		i.SpeedMbps, i.PCIPath = linkSpeed(i.Name), cmp.Or(root.PCIPath("/sys/bus/pci/devices/"+busID), i.PCIPath)
	} else if driver != "" {
		if i.SpeedMbps = linkSpeed(i.Name); root.Text(dir+"/ifindex") != strconv.Itoa(i.Index) || driver == "veth" {
			i.PCIPath = ""
		}
	}
}
