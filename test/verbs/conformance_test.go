package verbs

import (
	"slices"
	"testing"

	"weft/internal/tool/conformance"
	"weft/test/internal/harness"
)

func TestConformance(t *testing.T) { check(t, product("weft.so"), "") }

func TestConformanceWithSplitAdaptiveGPUPaths(t *testing.T) {
	check(t, product("weft.so"), "^(random-traffic|ll-units|empty-messages|abort-receiver)$",
		"NCCL_IB_QPS_PER_CONNECTION=3", "NCCL_IB_SPLIT_DATA_ON_QPS=1", "NCCL_IB_ADAPTIVE_ROUTING=1", "NCCL_WEFT_GDR=on")
}

func TestConformanceWithoutSharedQueues(t *testing.T) {
	check(t, product("weft.so"), "^(request-capacity|connect-under-traffic)$",
		"LD_PRELOAD="+product("double.so"), "DOUBLE=no-shared-queues no-inline", "DOUBLE_LOG=/dev/null")
}

func check(t *testing.T, library, pattern string, settings ...string) {
	options := conformance.Options{
		Library: library, Devices: []int{0, 1}, Shrink: 64, Stretch: 3,
		Env: slices.Concat(onRailZero, settings, []string{"NCCL_WEFT_BACKEND=ib"}),
	}
	harness.CheckConformance(t, pattern, options)
}
