package rdma

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"weft/internal/advice"
	"weft/internal/config"
	"weft/internal/host/sysroot"
)

// ErrNoGID says that a port has no address at all here, which is no fault:
// a container sees the functions of its neighbours too.
var ErrNoGID = errors.New("its GID table is empty, as when its interface is in another container")

// GIDChoice is the address to use on one port.
type GIDChoice struct {
	GID
	// PassedOver has the port's other addresses. NCCL_IB_ADDR_RANGE selects one.
	PassedOver []GID
	Warning    *advice.Notice
}

func (c GIDChoice) String() string {
	if len(c.PassedOver) == 0 {
		return c.GID.String()
	}
	return fmt.Sprintf("%s, passing over %s", c.GID, list(c.PassedOver))
}

func (c *GIDChoice) warn(cure advice.Cure, format string, args ...any) {
	notice := portNotice(cure, format, args...)
	c.Warning = &notice
}

// ChooseGID picks a port's address by what the entries hold. Neither the error
// nor the warning names the port.
func ChooseGID(root sysroot.Root, port Port, s config.IB) (GIDChoice, error) {
	if port.LinkLayer == InfiniBand {
		return chooseInfiniBandGID(root, port, s)
	}
	table := ReadGIDs(root, port)
	if len(table) == 0 {
		return GIDChoice{}, ErrNoGID
	}
	slices.SortStableFunc(table, func(a, b GID) int { return rank(a, s) - rank(b, s) })
	switch {
	case s.GIDIndex != config.Auto:
		return chooseByIndex(table, s.GIDIndex)
	case s.AddrRange.IsValid():
		return chooseInRange(table, s)
	}
	choice := passingOver(table[0], table)
	switch {
	case choice.linkLocal():
		choice.warn(advice.Do("Give it an address"),
			"%s has no IP address, so weft uses the link-local GID, which works only within one Ethernet segment", cmp.Or(choice.Netdev, "its interface"))
	case !s.AddrFamily.Allows(choice.Addr):
		choice.warn(advice.Unset(config.EnvIBAddrFamily), "no address fits %s, so weft uses %s", config.Show(config.EnvIBAddrFamily, string(s.AddrFamily)), choice.GID)
	}
	return choice, nil
}

// FollowGID returns the address that a port should have now. first is the one that it
// began with, if any. That stays, or comes back, unless a better kind has appeared.
func FollowGID(root sysroot.Root, port Port, s config.IB, first GID) (GID, error) {
	if !first.Addr.IsValid() || port.LinkLayer == InfiniBand {
		best, err := ChooseGID(root, port, s)
		return best.GID, err
	}
	kept, lost := FindGID(root, port, first)
	if lost == nil && rank(kept, s) == 0 { // which spares reading the whole table
		return kept, nil
	}
	best, err := ChooseGID(root, port, s)
	switch hasChoice := err == nil; {
	case lost == nil && (!hasChoice || rank(kept, s) <= rank(best.GID, s)):
		return kept, nil
	case lost != nil && (!hasChoice || !first.selfAssigned() && (best.selfAssigned() || best.RoCEVersion != first.RoCEVersion)):
		return GID{}, lost // what is left cannot talk to the peers
	}
	return best.GID, nil
}

func chooseInfiniBandGID(root sysroot.Root, port Port, s config.IB) (GIDChoice, error) {
	if gid, filled := readGID(root, port, s.RoutableFLIDGIDIndex); filled && FLID(gid.Addr.As16()) != 0 {
		return GIDChoice{GID: gid}, nil
	}
	gid, filled := readGID(root, port, 0)
	switch {
	case filled:
	case port.LID == 0:
		return GIDChoice{}, portNotice(advice.Do("Check the subnet manager"), "it has neither a GID nor a LID")
	default: // a virtual function with no GUID is still reached by its LID
		gid.Addr = defaultPrefix
	}
	return GIDChoice{GID: gid}, nil
}

// rank is 0 for the best kind of RoCE entry. Among link-local entries the
// lowest index wins whatever its version, as in NCCL.
func rank(g GID, s config.IB) (rank int) {
	switch {
	case g.linkLocal():
		return 6
	case g.selfAssigned():
		rank = 4
	case !cmp.Or(s.AddrFamily, config.FamilyIPv4).Allows(g.Addr):
		rank = 2
	}
	if g.RoCEVersion != s.RoCEVersion {
		rank++
	}
	return rank
}

func chooseByIndex(table []GID, index int) (GIDChoice, error) {
	shown, best := config.Show(config.EnvIBGIDIndex, strconv.Itoa(index)), table[0]
	unset := advice.Unset(config.EnvIBGIDIndex)
	at := slices.IndexFunc(table, func(g GID) bool { return g.Index == index })
	if at < 0 {
		return GIDChoice{}, portNotice(unset, "%s: entry %d is empty, and the address is %s", shown, index, best)
	}
	choice := GIDChoice{GID: table[at]}
	if choice.linkLocal() && !best.linkLocal() {
		choice.warn(unset, "%s is a link-local entry, which no router forwards; the address is %s", shown, best)
	} else if !best.linkLocal() && choice.RoCEVersion < best.RoCEVersion {
		choice.warn(unset, "%s is a RoCE v1 entry, which no router forwards and no RoCE v2 peer hears; the address is %s", shown, best)
	}
	return choice, nil
}

func chooseInRange(table []GID, s config.IB) (GIDChoice, error) {
	inRange := keep(table, func(g GID) bool { return s.AddrRange.Contains(g.Addr) })
	if len(inRange) == 0 {
		return GIDChoice{}, portNotice(advice.Unset(config.EnvIBAddrRange).Between("correct it, or ", ""), "%s: no address in that range; the port has %s",
			config.Show(config.EnvIBAddrRange, s.AddrRange.String()), list(addresses(table)))
	}
	return passingOver(inRange[0], table), nil
}

func passingOver(chosen GID, table []GID) GIDChoice {
	return GIDChoice{GID: chosen, PassedOver: keep(addresses(table), func(g GID) bool { return g.Addr != chosen.Addr })}
}

// addresses keeps the best entry of each configured address.
func addresses(table []GID) []GID {
	var distinct []GID
	for _, gid := range table {
		if !gid.linkLocal() && !slices.ContainsFunc(distinct, func(g GID) bool { return g.Addr == gid.Addr }) {
			distinct = append(distinct, gid)
		}
	}
	return distinct
}
