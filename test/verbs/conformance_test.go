package verbs

import (
	"testing"

	"weft/internal/tool/conformance"
	"weft/test/internal/harness"
)

func TestConformance(t *testing.T) {
	harness.CheckConformance(t, "", conformance.Options{
		Library: product("weft.so"), Devices: []int{0, 1}, Shrink: 64, Stretch: 3,
		Env: append([]string{"NCCL_WEFT_BACKEND=ib"}, onRailZero...),
	})
}
