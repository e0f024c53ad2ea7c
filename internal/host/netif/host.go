package netif

import (
	"context"
	"encoding/hex"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strconv"
	"strings"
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
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list network interfaces: %w", err)
	}
	table, _ := os.ReadFile("/proc/self/net/if_inet6") // absent without IPv6
	tentative := tentativeAddrs(string(table))

	links := make([]Link, 0, len(interfaces))
	for _, iface := range interfaces {
		addrs, err := iface.Addrs()
		if err != nil {
			return nil, fmt.Errorf("list the addresses of %s: %w", iface.Name, err)
		}
		link := Link{
			Name:     iface.Name,
			Index:    iface.Index,
			MTU:      iface.MTU,
			Running:  iface.Flags&net.FlagRunning != 0,
			Loopback: iface.Flags&net.FlagLoopback != 0,
		}
		for _, addr := range addrs {
			prefix, err := netip.ParsePrefix(addr.String())
			if err == nil && !tentative[prefix.Addr().WithZone(iface.Name)] {
				link.Addrs = append(link.Addrs, prefix)
			}
		}
		links = append(links, link)
	}
	return links, nil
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

// tentativeAddrs finds the IPv6 addresses that cannot be bound because they have
// not passed duplicate detection. Each has its interface as the zone.
func tentativeAddrs(ifInet6 string) map[netip.Addr]bool {
	tentative := map[netip.Addr]bool{}
	for line := range strings.Lines(ifInet6) {
		fields := strings.Fields(line) // address, index, prefix length, scope, flags, name
		if len(fields) != 6 {
			continue
		}
		octets, _ := hex.DecodeString(fields[0])
		flags, _ := strconv.ParseUint(fields[4], 16, 32)
		if addr, ok := netip.AddrFromSlice(octets); ok && flags&unix.IFA_F_TENTATIVE != 0 {
			tentative[addr.WithZone(fields[5])] = true
		}
	}
	return tentative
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
