package generate

import (
	"fmt"
	"slices"

	"weft/internal/host/topo"
	topotool "weft/internal/tool/topo"
	"weft/internal/tool/topo/vm"
)

// locate finds each device's address in the guest. A snapshot overrules what was derived.
func (p *plan) locate(devices []passed, host *topo.View, whyUnknown string) error {
	if p.guest == nil {
		if i := slices.IndexFunc(devices, func(d passed) bool { return d.Guest == "" }); i >= 0 {
			return fmt.Errorf("cannot derive the guest's address of %s: %s. Or save the guest with weft doctor --save, and name that snapshot with --guest", devices[i], whyUnknown)
		}
		p.note("The guest's addresses are derived from that configuration. Confirm them in the guest with weft topo check.")
		return nil
	}
	p.note("The guest's addresses are from a snapshot of it.")
	var open []*passed
	for i := range devices {
		d := &devices[i]
		found := p.guest.MACs[d.MAC]
		if routed := p.guest.Select(func(g *topo.Device) bool { return vm.RouteOf(g) == d.Route }); len(routed) > 0 {
			found = routed[0]
		}
		switch {
		case found != nil && found.Kind == d.device.Kind:
			d.Guest = found.ID
		case d.Route != "":
			return fmt.Errorf("the snapshot has no %s where the configuration puts %s; is it of this VM, since its last restart?", d.device.Kind, d)
		default:
			open = append(open, d)
		}
	}
	for len(open) > 0 {
		first := open[0].device
		isLike := func(d *passed) bool { return sameProduct(d.device, first) }
		alike := slices.DeleteFunc(slices.Clone(open), func(d *passed) bool { return !isLike(d) })
		if err := p.locateByModel(alike, devices, host); err != nil {
			return err
		}
		open = slices.DeleteFunc(open, isLike)
	}
	return nil
}

func sameProduct(a, b *topo.Device) bool {
	return a.Model.Vendor == b.Model.Vendor && a.Model.Device == b.Model.Device
}

// locateByModel assigns the guest's devices of one model. Their order does
// not matter if all are in one place on the hypervisor; otherwise it is a guess.
func (p *plan) locateByModel(alike []*passed, all []passed, host *topo.View) error {
	free := p.guest.Select(func(g *topo.Device) bool {
		return sameProduct(g, alike[0].device) && !slices.ContainsFunc(all, func(d passed) bool { return d.Guest == g.ID })
	})
	if len(free) != len(alike) {
		return fmt.Errorf("the configuration has %d device(s) like %s, and the snapshot %d; is it of this VM?", len(alike), alike[0], len(free))
	}
	place := host.NodeOf(alike[0].Host).Parent()
	if slices.ContainsFunc(alike, func(d *passed) bool { return host.NodeOf(d.Host).Parent() != place }) {
		if !p.Guess {
			return fmt.Errorf("nothing shows which of the guest's %s is %s; give the XML that virsh dumpxml prints, or use --guess", labels(free), alike[0])
		}
		p.note(topotool.GuessMark + "devices of one model are taken to be in the guest in the order of the configuration. Nothing confirms it; a wrong pair is slow.")
	}
	for i, d := range alike {
		d.Guest = free[i].ID
	}
	return nil
}
