package plugin

import (
	"fmt"
	"slices"

	"weft/endpoint"
	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/host/sysroot"
	"weft/internal/host/topo"
	"weft/internal/platform"
	"weft/internal/wire"
	"weft/plugin/rails"
)

// striper is a rail that works differently when it is one of several in a device.
type striper interface {
	// Stripe precedes all other use. Each comm will have a path for each worker, if there are any.
	Stripe(workers int)
}

// devicePlan is how the back end's rails make the devices that NCCL is to see.
type devicePlan struct {
	// nics describes the back end's own rails, and lastResort the TCP rails behind them.
	nics, lastResort []transport.RailInfo
	devices          []rails.Device
	specs            []endpoint.DeviceSpec
	// spread names a device with a rail that is farther from a GPU than NCCL is told.
	spread string
	// standsIn is the back end's.
	standsIn bool
	platform platform.Platform
	topology *topology
	warnings []string
}

func (b backend) planDevices(settings config.Settings, workers int) (plan devicePlan, err error) {
	for _, rail := range b.rails {
		plan.nics = append(plan.nics, rail.Info())
	}
	for _, rail := range b.lastResort {
		plan.lastResort = append(plan.lastResort, rail.Info())
	}
	plan.standsIn, plan.platform, plan.topology = b.standsIn, b.platform(settings), readTopology(plan.nics)
	wanted := settings.Rails
	if b.name == "ib" && !settings.IB.MergeNICs {
		wanted.Listed = true
	}
	groups, err := rails.Arrange(sysroot.Live, plan.nics, wanted)
	if err != nil {
		return plan, err
	}
	if b.rdma {
		groups = plan.fitTopology(settings, groups, wanted.Listed)
	}
	var layout rails.Layout
	if settings.Failover || wanted.Listed { // only standbys and listed rails can be far
		layout = plan.topology.layoutOfStandbys()
	}
	plan.devices = rails.WithStandbys(plan.nics, groups, layout, wire.MaxListedRails-len(b.lastResort))
	for _, d := range plan.devices {
		if !settings.Failover {
			d.Standbys, d.Far = nil, nil
		}
		for _, i := range d.Rails {
			if rail, stripes := b.rails[i].(striper); stripes && len(d.Rails) > 1 {
				rail.Stripe(workers)
			}
			// NCCL knows only the first rail's place. Automatic groups are all in that place.
			first, nic := plan.nics[d.Rails[0]], plan.nics[i]
			if !wanted.Listed || !transport.TakesGPU(rails.Pick(d.Rails, plan.nics)) || !layout.Farther(first, nic) {
				continue
			}
			if !nic.StrictOrder {
				return plan, fault.Usage.Errorf("%s: %s is too far from the GPU of %s to write its memory safely. Group NICs behind one PCI switch, or set %s=off",
					config.EnvRails, nic.Name, first.Name, config.EnvGDR)
			}
			d.Far, plan.spread = append(slices.Clip(d.Far), i), d.Rails.Names(plan.nics, "+")
		}
		plan.specs = append(plan.specs, endpoint.DeviceSpec{
			Rails: rails.Pick(d.Rails, b.rails), Standbys: slices.Concat(rails.Pick(d.Standbys, b.rails), b.lastResort), Far: rails.Pick(d.Far, b.rails),
			// A piece that waits for its receive would hold up other tags. But under PXN a sender that
			// groups makes one comm for several ranks, and a receiver that does not waits for one each.
			Grouped: !plan.nics[d.Rails[0]].Streams || b.standsIn,
		})
	}
	return plan, nil
}

// fitTopology sees to it that NCCL plans for all cards of each group. Where weft may not
// write the topology, it does without its own groups.
func (plan *devicePlan) fitTopology(settings config.Settings, groups []rails.Group, listed bool) []rails.Group {
	if settings.Presets && isWanted(settings.Net) {
		if err := plan.topology.complete(groups, plan.platform.InstanceType); err != nil {
			plan.warnings = append(plan.warnings, err.Error())
		}
	}
	if !plan.topology.spansCards(groups) {
		return groups
	}
	layout := plan.topology.layout()
	if !listed {
		return layout.SplitUnderrated(plan.nics, groups)
	}
	if at := slices.IndexFunc(groups, func(g rails.Group) bool { return layout.Underrates(plan.nics, g) }); at >= 0 {
		plan.warnings = append(plan.warnings, fmt.Sprintf("NCCL will use %s only up to the PCI link of its first card. Raise that card's link_width in %s, or unset %s",
			groups[at].Names(plan.nics, "+"), topo.EnvFile, config.EnvRails))
	}
	return groups
}
