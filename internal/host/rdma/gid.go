package rdma

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"weft/internal/host/sysroot"
)

var defaultPrefix = netip.MustParseAddr("fe80::")

// GID is a filled entry of a port's address table.
type GID struct {
	Index int
	// Addr has IPv4 unmapped. As16 gives the bytes that verbs takes.
	Addr netip.Addr
	// RoCEVersion is 1 or 2, or 0 on InfiniBand.
	RoCEVersion int
	Netdev      string
}

func (g GID) String() string {
	text := fmt.Sprintf("%s at index %d", g.Addr, g.Index)
	switch {
	case g.RoCEVersion == 0:
		return text
	case g.Netdev == "":
		return fmt.Sprintf("%s (RoCE v%d)", text, g.RoCEVersion)
	}
	return fmt.Sprintf("%s (RoCE v%d, %s)", text, g.RoCEVersion, g.Netdev)
}

// linkLocal is true of the entries that a port has with no IP address configured.
func (g GID) linkLocal() bool { return g.Addr.Is6() && g.Addr.IsLinkLocalUnicast() }

// selfAssigned also covers 169.254/16, which a host takes when no DHCP server answers.
func (g GID) selfAssigned() bool { return g.Addr.IsLinkLocalUnicast() }

// Subnet returns an InfiniBand GID with the length of its subnet's prefix, less the
// FLID. It is not valid for the default prefix, which fabrics that are not joined all have.
func (g GID) Subnet() netip.Prefix {
	const prefixBits = 64
	raw := g.Addr.As16()
	raw[4], raw[5] = 0, 0
	if !g.Addr.IsValid() || netip.PrefixFrom(defaultPrefix, prefixBits).Contains(netip.AddrFrom16(raw)) {
		return netip.Prefix{}
	}
	// A prefix such as fe80:0:0:1 is stated as site-local, or it would pass for self-assigned.
	if g.Addr.IsLinkLocalUnicast() {
		raw[1] |= 0x40
	}
	return netip.PrefixFrom(netip.AddrFrom16(raw), prefixBits)
}

// FLID returns the LID under which InfiniBand routers reach a GID, or 0.
func FLID(gid [16]byte) uint16 { return binary.BigEndian.Uint16(gid[4:]) }

// SameSubnet reports whether two InfiniBand GIDs need no router between them.
// Only the prefix's last 16 bits name the subnet; the FLID before them may differ.
func SameSubnet(a, b [16]byte) bool { return [2]byte(a[6:]) == [2]byte(b[6:]) }

// ReadGIDs returns the filled entries of a port's table, in order. The table may have holes.
func ReadGIDs(root sysroot.Root, port Port) []GID {
	var table []GID
	for name, address := range root.Texts(port.dir() + "/gids") {
		index, err := strconv.Atoi(name)
		if err != nil {
			continue
		}
		if gid, filled := describeGID(root, port, index, address); filled {
			table = append(table, gid)
		}
	}
	slices.SortFunc(table, func(a, b GID) int { return a.Index - b.Index })
	return table
}

func readGID(root sysroot.Root, port Port, index int) (gid GID, filled bool) {
	return describeGID(root, port, index, gidAttribute(root, port, index, "gids"))
}

func gidAttribute(root sysroot.Root, port Port, index int, name string) string {
	return root.Text(fmt.Sprintf("%s/%s/%d", port.dir(), name, index))
}

func describeGID(root sysroot.Root, port Port, index int, address string) (gid GID, filled bool) {
	addr, err := netip.ParseAddr(address)
	// Some drivers show an empty entry as the default prefix alone.
	if err != nil || addr.IsUnspecified() || addr == defaultPrefix {
		return GID{}, false
	}
	gid = GID{Index: index, Addr: addr.Unmap()}
	if port.LinkLayer == Ethernet {
		gid.RoCEVersion, gid.Netdev = 1, gidAttribute(root, port, index, "gid_attrs/ndevs")
		if strings.HasSuffix(gidAttribute(root, port, index, "gid_attrs/types"), "v2") {
			gid.RoCEVersion = 2
		}
	}
	return gid, true
}

// FindGID returns where an entry chosen earlier is now: an address that is
// removed and added again, as in a link flap, can come back at another index.
func FindGID(root sysroot.Root, port Port, was GID) (GID, error) {
	if gid, _ := readGID(root, port, was.Index); gid == was {
		return gid, nil
	}
	table := ReadGIDs(root, port)
	same := keep(table, func(g GID) bool { return g.Addr == was.Addr && g.RoCEVersion == was.RoCEVersion })
	if len(same) == 0 {
		return GID{}, fmt.Errorf("%s no longer has the address %s; it has %s. Check the addresses of its interface", port, was, list(table))
	}
	// VLANs of one port can share an address, the link-local one above all.
	return same[max(0, slices.IndexFunc(same, func(g GID) bool { return g.Netdev == was.Netdev }))], nil
}
