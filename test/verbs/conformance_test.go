package verbs

import (
	"flag"
	"testing"

	"weft/internal/tool/conformance"
	"weft/test/internal/harness"
)

var everyCase = flag.Bool("every-case", false, "run the whole conformance suite, which takes minutes in the guest")

// kernelCases meet the kernel: they move data, pin memory, or end a process with work posted. test/nic runs all cases.
const kernelCases = "^(reload|self-connection|many-pending|every-size|empty-messages|request-capacity|ll-units|gigabyte|random-traffic|" +
	"grouped-receives|idle-comm|stopped-peer|(overlapping|unaligned)-registration|reused-address|connect-under-traffic|" +
	"sends-survive-bare-exit|killed-(sender|receiver)|abort-(receiver|with-stopped-peer))$"

func TestConformance(t *testing.T) {
	pattern := kernelCases
	if *everyCase {
		pattern = ""
	}
	harness.CheckConformance(t, pattern, conformance.Options{
		Library: product("weft.so"), Devices: []int{0, 1}, Shrink: 64, Stretch: 3,
		Env: append([]string{"NCCL_WEFT_BACKEND=ib"}, onRailZero...),
	})
}
