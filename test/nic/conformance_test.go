package nic

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"weft/internal/tool/conformance"
	"weft/test/internal/harness"
	"weft/test/internal/softnic"
)

// What differs between providers shows in these.
const providerCases = "^(many-pending|every-size|empty-messages|request-capacity|ll-units|random-traffic|grouped-receives|" +
	"unaligned-registration|connect-under-traffic|killed-receiver|abort-receiver)$"

func TestConformance(t *testing.T) { check(t, softnic.Server(softnic.MLX5, 2), nil, "") }

func TestConformanceOnEachProfile(t *testing.T) {
	for _, profile := range softnic.Profiles {
		t.Run(profile.Name, func(t *testing.T) { check(t, softnic.WithoutGPUs(profile, 2), nil, providerCases) })
	}
}

func TestConformanceWithPairsThatOvertakeEachOther(t *testing.T) {
	check(t, softnic.Server(softnic.Ionic, 2), func(k *softnic.Knobs) { k.AdaptiveRouting, k.Jitter = true, 300*time.Microsecond },
		"^(random-traffic|ll-units|empty-messages|source-reusable|no-write-after-done|sends-survive-close|abort-receiver|abort-sender)$",
		"NCCL_IB_QPS_PER_CONNECTION=3", "NCCL_IB_SPLIT_DATA_ON_QPS=1", "NCCL_IB_ADAPTIVE_ROUTING=1")
}

// check runs the cases that match, from the host's first device to its second.
func check(t *testing.T, spec softnic.HostSpec, knobs func(*softnic.Knobs), pattern string, settings ...string) {
	t.Parallel()
	fabric := softnic.New(t, spec)
	if knobs != nil {
		fabric.Set(knobs)
	}
	options := conformance.Options{Library: harness.Library(t), Devices: []int{0, 1}, Shrink: 16, Env: fabric.Hosts[0].Env(settings...)}
	harness.CheckConformance(t, pattern, options)
	assert.Zero(t, fabric.Counters().Strays, "accesses to memory that was freed")
}
