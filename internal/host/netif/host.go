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
	driver := DriverOf(name).Name
	return slices.Contains([]string{"cdc_ether", "cdc_eem", "cdc_ncm", "cdc_subset", "rndis_host"}, driver) && linkSpeed(name) < slowestAdapter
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
		index, info := int(m.header.Index), parseAttributes(m.attributes[unix.IFLA_LINKINFO])
		links[i] = Link{
			Name:         m.text(unix.IFLA_IFNAME),
			Index:        index,
			MTU:          m.number(unix.IFLA_MTU),
			Running:      m.header.Flags&unix.IFF_RUNNING != 0,
			Loopback:     m.header.Flags&unix.IFF_LOOPBACK != 0,
			Listed:       addrs[index],
			DefaultRoute: hasDefault[index],
			Kind:         info.text(unix.IFLA_INFO_KIND),
		}
		for _, addr := range addrs[index] {
			if links[i].Tentative = links[i].Tentative || addr.Tentative; !addr.Tentative && !addr.Duplicate {
				links[i].Addrs = append(links[i].Addrs, addr.Prefix)
			}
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

// readAddrs returns the addresses of each link, by its index.
func readAddrs() (map[int][]ListedAddr, error) {
	messages, err := list(unix.RTM_GETADDR, unix.IfAddrmsg{})
	addrs := map[int][]ListedAddr{}
	for place, m := range messages {
		// On a point-to-point link, the second is the other end's.
		addr := cmp.Or(m.address(unix.IFA_LOCAL), m.address(unix.IFA_ADDRESS))
		if index, duplicate := int(m.header.Index), m.header.Flags&unix.IFA_F_DADFAILED != 0; addr.IsValid() {
			addrs[index] = append(addrs[index], ListedAddr{
				Place: place, Prefix: netip.PrefixFrom(addr, int(m.header.Prefixlen)), Label: m.text(unix.IFA_LABEL),
				Tentative: !duplicate && m.header.Flags&unix.IFA_F_TENTATIVE != 0, Duplicate: duplicate,
			})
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

// Describe adds the interface's speed and its place on the PCI bus.
func (i *Interface) Describe(root sysroot.Root) {
	dir := "/sys/class/net/" + i.Name
	speed, _ := strconv.Atoi(root.Text(dir + "/speed")) // virtual devices refuse
	i.SpeedMbps, i.PCIPath = max(speed, 0), root.PCIPath(dir+"/device")
	if root != sysroot.Live {
		return
	}
	// /sys may show the NICs of another network namespace.
	if driver := DriverOf(i.Name); sysroot.IsBusID(driver.BusID) {
		i.SpeedMbps, i.PCIPath = linkSpeed(i.Name), cmp.Or(root.PCIPath("/sys/bus/pci/devices/"+driver.BusID), i.PCIPath)
	} else if driver.Name != "" {
		if i.SpeedMbps = linkSpeed(i.Name); root.Text(dir+"/ifindex") != strconv.Itoa(i.Index) || driver.Name == "veth" {
			i.PCIPath = ""
		}
	}
}
