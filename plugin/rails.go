package plugin

import (
	"slices"

	"weft/endpoint"
	"weft/internal/config"
	"weft/internal/rails"
	"weft/internal/sysroot"
)

// striper is a rail that works differently when it is one of several in a device.
type striper interface {
	// Stripe precedes all other use. Each comm will have a path for each worker, if there are any.
	Stripe(workers int)
}

// regroup replaces the back end's groups with the devices that NCCL is to see.
func (b *backend) regroup(settings config.Settings, workers int) error {
	found := slices.Concat(b.groups...)
	nics := make([]endpoint.RailInfo, len(found))
	for i, rail := range found {
		nics[i] = rail.Info()
	}
	wanted := settings.Rails
	if b.name == "ib" && !settings.IB.MergeNICs {
		wanted.Listed = true
	}
	groups, err := rails.Arrange(sysroot.Live, nics, wanted)
	if err != nil {
		return err
	}
	b.groups = make([][]endpoint.Rail, len(groups))
	for device, group := range groups {
		for _, i := range group {
			if rail, cares := found[i].(striper); cares && len(group) > 1 {
				rail.Stripe(workers)
			}
			b.groups[device] = append(b.groups[device], found[i])
		}
	}
	return nil
}
