package shared

import (
	"cmp"

	"weft/endpoint/transport"
	"weft/internal/host/sysroot"
	"weft/internal/platform"
)

// instanceOf returns what AWS knows of its NICs, and they do not say themselves.
func instanceOf(c Config) platform.Platform {
	if c.Provider.Name != "efa" || !c.Settings.Presets {
		return platform.Platform{}
	}
	return platform.EC2(sysroot.Live)
}

// correct completes a rail's description by that. Its word on lines holds only for the NIC's own writes.
func (t *trials) correct(r *rail) {
	r.desc.SpeedMbps = cmp.Or(t.instance.NICSpeedMbps, r.desc.SpeedMbps)
	if t.instance.WritesWholeLines && t.nicWrites {
		r.desc.Tears = transport.TearsNothing
	}
}
