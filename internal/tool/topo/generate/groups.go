package generate

import (
	"cmp"
	"maps"
	"slices"

	"weft/internal/host/topo"
)

// group is what shares one switch.
type group struct {
	devices []*topo.Device
	offBus  []string // NICs that have a name and no address
	node    *int     // if a user or a published layout names it
}

const ethernetClass = "0x020000"

// numaOf prefers what was stated, then what the guest's firmware says.
func (p *plan) numaOf(g group) (node int, known bool) {
	if g.node != nil {
		return *g.node, true
	}
	for _, d := range g.devices {
		if d.NUMA != topo.NoNUMA {
			return d.NUMA, true
		}
	}
	return 0, len(p.guest.Affinity) <= 1
}

// writeGroups puts each group under an invented switch.
func (p *plan) writeGroups(groups []group) (Result, error) {
	p.affinity = maps.Clone(p.guest.Affinity)
	cpus := map[int]*topo.Node{}
	for _, g := range groups {
		bridge, err := p.switchFor(g)
		if err != nil {
			return Result{}, err
		}
		node, known := p.numaOf(g)
		if !known {
			p.note("The guest does not report the NUMA node of some devices. They are under node 0, whose affinity is every CPU.")
		}
		if _, exists := p.affinity[node]; !known || !exists {
			p.affinity[node] = p.guest.AllCPUs()
		}
		cpus[node] = cmp.Or(cpus[node], &topo.Node{Kind: topo.CPU, NUMA: node})
		cpus[node].Children = append(cpus[node].Children, bridge)
	}
	for _, node := range slices.Sorted(maps.Keys(cpus)) {
		p.cpus = append(p.cpus, cpus[node])
	}
	return p.write()
}

func (p *plan) switchFor(g group) (*topo.Node, error) {
	bridge := &topo.Node{Kind: topo.Switch, ID: p.invent(topo.SwitchClass)}
	for _, d := range g.devices {
		// The plugin reports a card's first function, and NCCL's own transport may not.
		for _, function := range []*topo.Device{p.guest.Card(d), d} {
			if slices.ContainsFunc(bridge.Children, func(n *topo.Node) bool { return n.ID == function.ID }) {
				continue
			}
			link, err := p.linkOf(function)
			if err != nil {
				return nil, err
			}
			bridge.Children = append(bridge.Children, &topo.Node{Kind: function.Kind, ID: function.ID, Link: link})
		}
	}
	for _, name := range g.offBus {
		bridge.Children = append(bridge.Children, &topo.Node{Kind: topo.NIC, ID: p.invent(ethernetClass), Names: []string{name}})
	}
	p.completeLinks(bridge)
	return bridge, nil
}
