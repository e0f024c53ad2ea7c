package platform_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"weft/internal/host/sysroot/systree"
	"weft/internal/platform"
)

func firmware(t *testing.T, vendor, product string) platform.Platform {
	return platform.EC2(systree.Build(t, systree.Files{"/sys/class/dmi/id/sys_vendor": vendor + "\n", "/sys/class/dmi/id/product_name": product + "\n"}))
}

func TestEachInstanceTypeFindsItsFamily(t *testing.T) {
	type figures struct{ latency, presets int }
	for instanceType, want := range map[string]figures{
		"p3dn.24xlarge": {150, 0}, "p4d.24xlarge": {75, 2}, "p4de.24xlarge": {75, 2},
		"p5.4xlarge": {75, 0}, "p5.48xlarge": {75, 4}, "p5e.48xlarge": {75, 4}, "p5en.48xlarge": {35, 5},
		"p6-b200.48xlarge": {35, 5}, "p6-b300.48xlarge": {35, 4}, "p6e-gb200.36xlarge": {35, 4}, "p10.48xlarge": {35, 4},
		"g5.48xlarge": {75, 0}, "g7e.2xlarge": {75, 0}, "g7e.48xlarge": {35, 2}, "": {75, 0},
	} {
		p := firmware(t, "Amazon EC2", instanceType)
		assert.Equal(t, want, figures{p.LatencyMicros, len(p.Presets)}, instanceType)
		assert.Equal(t, instanceType == "p5en.48xlarge", p.WritesWholeLines, instanceType)
	}
	assert.Zero(t, firmware(t, "QEMU", "p5en.48xlarge"))
}
