package rails

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"weft/endpoint/transport"
	"weft/internal/protocol"
)

// mostNamed keeps a line short on a host with many NICs.
const mostNamed = 3

// Brief names the first rails, and counts the rest.
func Brief(nics []transport.RailInfo) string {
	if len(nics) <= mostNamed {
		return namesOf(nics, " ")
	}
	return fmt.Sprintf("%s and %d more", namesOf(nics[:mostNamed-1], " "), len(nics)-mostNamed+1)
}

// DescribeStandbys says which standbys can really serve, in brackets.
func DescribeStandbys(nics []transport.RailInfo, devices []Device, protocols protocol.Terms) string {
	var cure string
	forGPU := slices.Clone(devices)
	for i, d := range devices {
		fit, needed := d.GPUStandbys(nics, protocols)
		forGPU[i].Standbys, cure = fit, cmp.Or(cure, needed)
	}
	if cure == "" {
		return listStandbys(nics, devices)
	}
	return fmt.Sprintf("%s for receiving GPU memory, as farther NICs need you to %s; for all else %s",
		listStandbys(nics, forGPU), cure, listStandbys(nics, devices))
}

func listStandbys(nics []transport.RailInfo, devices []Device) string {
	var entries []string
	allOthers := len(nics) > mostNamed && len(devices) > 1
	for _, d := range devices {
		allOthers = allOthers && len(d.Rails)+len(d.Standbys) == len(nics)
		if len(d.Standbys) > 0 {
			entries = append(entries, d.Rails.Names(nics, "+")+": "+Brief(Pick(d.Standbys, nics)))
		}
	}
	switch {
	case len(entries) == 0:
		return "(no standby)"
	case allOthers:
		return "(standbys: all other NICs)"
	}
	return "(standbys " + strings.Join(entries, "; ") + ")"
}
