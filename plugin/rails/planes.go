package rails

import (
	"slices"
	"strconv"

	"weft/endpoint/transport"
	"weft/internal/config"
)

// severalPlanes marks a plane's number as a set, with a lower bit for each member. No user's plane may have it.
const (
	planeBits     = 14
	severalPlanes = 1 << planeBits
)

// RailAndPlane returns NCCL's numbers for a device, or config.Unset, by the rules of its own
// verbs transport. There a device may span planes, and then meets only devices that span the same.
func RailAndPlane(device, all []transport.RailInfo) (rail, plane int) {
	rail = config.Unset
	if named := distinct(device, func(nic transport.RailInfo) string { return nic.RailID }); len(named) == 1 {
		rail = number(named[0])
	}
	planeOf := func(nic transport.RailInfo) string { return nic.PlaneID }
	own, known := distinct(device, planeOf), distinct(all, planeOf)
	if len(own) == 1 {
		return rail, number(own[0])
	}
	plane = severalPlanes
	for _, name := range own {
		plane |= 1 << (slices.Index(known, name) % planeBits)
	}
	return rail, plane
}

func distinct(nics []transport.RailInfo, label func(transport.RailInfo) string) (labels []string) {
	for _, nic := range nics {
		labels = append(labels, label(nic))
	}
	slices.Sort(labels)
	return slices.Compact(labels)
}

func number(label string) int {
	if n, err := strconv.Atoi(label); err == nil {
		return n
	}
	return config.Unset
}
