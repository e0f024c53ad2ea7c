package bench

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"golang.org/x/sys/unix"
)

func TestOnlyAllowedCoresCountAsNearANIC(t *testing.T) {
	cores := func(all ...int) (set unix.CPUSet) {
		for _, core := range all {
			set.Set(core)
		}
		return set
	}
	assert.Equal(t, cores(16, 33), within(cores(0, 16, 33, 40), "000000ff,ffff0000"))
	assert.Equal(t, cores(), within(cores(0, 1), ""))
}

func TestTheCarrierIsTheInterfaceWhoseCountsRose(t *testing.T) {
	before := interfaces{"eth0": {50, 50}, "eth1": {9000, 9000}}
	now := interfaces{"eth0": {1050, 60}, "eth1": {9010, 10000}, "lo": {20, 20}}
	for device, want := range map[string][2]string{"eth0": {"", "eth1"}, "eth1": {"eth0", ""}, "eth0+eth1": {}, "mlx5_0": {}} {
		assert.Equal(t, want, [2]string{now.carrier(before, 0, 1000, device), now.carrier(before, 1, 1000, device)}, device)
	}
	assert.Empty(t, before.carrier(before, 0, 1000, "eth0"), "a sandbox may keep no counts")
}
