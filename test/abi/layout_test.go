package abi

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

// The offsets below were measured with NCCL's own headers, from 2.13 to 2.30.

const absent = -1

var slots = []struct {
	name          string
	offset, since int
}{
	{"name", 0, 6}, {"init", 8, 6}, {"devices", 16, 6}, {"get_properties", 24, 6},
	{"listen", 32, 6}, {"connect", 40, 6}, {"accept", 48, 6},
	{"reg_mr", 56, 6}, {"reg_mr_dmabuf", 64, 6}, {"dereg_mr", 72, 6},
	{"isend", 80, 6}, {"irecv", 88, 6}, {"iflush", 96, 6}, {"test", 104, 6},
	{"close_send", 112, 6}, {"close_recv", 120, 6}, {"close_listen", 128, 6},
	{"get_device_mr", 136, 7}, {"irecv_consumed", 144, 7}, {"make_device", 152, 9},
	{"finalize", 160, 11}, {"set_attributes", 168, 11},
}

// byVersion holds a number for each of v6 to v12.
type byVersion [7]int

var (
	tableSizes      = byVersion{136, 152, 152, 160, 160, 176, 176}
	propertyLayouts = byVersion{6, 7, 8, 9, 9, 11, 12}
	propertySizes   = byVersion{48, 56, 64, 104, 104, 112, 128}
	propertyOffsets = map[string]byVersion{
		"name":                   {0, 0, 0, 0, 0, 0, 0},
		"pci_path":               {8, 8, 8, 8, 8, 8, 8},
		"guid":                   {16, 16, 16, 16, 16, 16, 16},
		"pointers":               {24, 24, 24, 24, 24, 24, 24},
		"registration_is_global": {absent, absent, 28, 28, 28, 28, 28},
		"force_flush":            {absent, absent, absent, 32, 32, 32, 32},
		"speed":                  {28, 28, 32, 36, 36, 36, 36},
		"port":                   {32, 32, 36, 40, 40, 40, 40},
		"latency":                {36, 36, 40, 44, 44, 44, 44},
		"max_comms":              {40, 40, 44, 48, 48, 48, 48},
		"max_recvs":              {44, 44, 48, 52, 52, 52, 52},
		"device_type":            {absent, 48, 52, 56, 56, 56, 56},
		"device_version":         {absent, 52, 56, 60, 60, 60, 60},
		"member_count":           {absent, absent, absent, 64, 64, 64, 64},
		"members":                {absent, absent, absent, 68, 68, 68, 68},
		"max_p2p_bytes":          {absent, absent, absent, 88, 88, 88, 104},
		"max_collective_bytes":   {absent, absent, absent, 96, 96, 96, 112},
		"max_multi_request":      {absent, absent, absent, absent, absent, 104, 120},
		"rail":                   {absent, absent, absent, absent, absent, absent, 124},
		"plane":                  {absent, absent, absent, absent, absent, absent, 126},
	}
)

func TestLayoutsAreNCCLs(t *testing.T) {
	pinned := map[string]int{}
	pin := func(expression string, want int) { pinned[expression] = want }
	for i, size := range tableSizes {
		version := 6 + i
		pin(fmt.Sprintf("sizeof(struct weft_net_v%d)", version), size)
		for _, slot := range slots {
			if version >= slot.since {
				pin(fmt.Sprintf("offsetof(struct weft_net_v%d, %s)", version, slot.name), slot.offset)
			}
		}
		pin(fmt.Sprintf("sizeof(struct weft_properties_v%d)", propertyLayouts[i]), propertySizes[i])
		for field, offsets := range propertyOffsets {
			if offsets[i] != absent {
				pin(fmt.Sprintf("offsetof(struct weft_properties_v%d, %s)", propertyLayouts[i], field), offsets[i])
			}
		}
	}
	pin("sizeof(struct weft_config)", 4)
	holdsIn(t, "tables.h", pinned)
}

// These were measured with the headers of each version from v4 to v7, and are the same in all that have them.
func TestTheProfilersLayoutsAreNCCLs(t *testing.T) {
	pinned := map[string]int{
		"WEFT_EVENT_PLAN": 1, "WEFT_EVENT_COLLECTIVE": 2, "WEFT_EVENT_P2P": 4, "WEFT_EVENT_KERNEL": 64, "WEFT_EVENT_GROUP_API": 256,
		"WEFT_EVENT_COLLECTIVE_API": 512, "WEFT_EVENT_P2P_API": 1024, "WEFT_EVENT_LAUNCH": 2048, "WEFT_EVENT_COPY_ENGINE": 4096,
		"WEFT_EVENT_TRANSFER": 8, "WEFT_STATE_TRANSFER_BEGAN": 19, "WEFT_STATE_KERNEL_ENDED": 22,
	}
	for _, table := range []string{"struct weft_profiler_v4", "struct weft_profiler_v5"} {
		for i, slot := range []string{"name", "init", "start", "stop", "note_state", "finalize"} {
			pinned[fmt.Sprintf("offsetof(%s, %s)", table, slot)] = 8 * i
		}
	}
	for field, offset := range map[string]int{
		"kind_v4": 0, "kind": 0, "parent": 8, "launch.stream": 24, "transfer.pid": 24, "kernel.gpu_time": 32,
		"collective_api.op": 24, "collective_api.count": 32, "collective_api.type": 40, "collective_api.root": 48, "collective_api.captured": 64,
		"p2p_api.op": 24, "p2p_api.count": 32, "p2p_api.type": 40, "p2p_api.captured": 56,
		"collective.sequence": 24, "collective.op": 32, "collective.count": 56, "collective.root": 64, "collective.type": 72, "collective.channels": 80,
		"p2p.op": 24, "p2p.type": 40, "p2p.count": 48, "p2p.peer": 56,
	} {
		pinned[fmt.Sprintf("offsetof(struct weft_event, %s)", field)] = offset
	}
	holdsIn(t, "profiler.h", pinned)
}

// holdsIn has the compiler check the values of C expressions.
func holdsIn(t *testing.T, header string, pinned map[string]int) {
	t.Helper()
	var source strings.Builder
	fmt.Fprintf(&source, "#include %q\n", header)
	for expression, want := range pinned {
		fmt.Fprintf(&source, "_Static_assert(%[1]s == %[2]d, \"%[1]s is not %[2]d\");\n", expression, want)
	}
	compiler := exec.Command("cc", "-fsyntax-only", "-I../../exports", "-xc", "-")
	compiler.Stdin = strings.NewReader(source.String())
	output, err := compiler.CombinedOutput()
	assert.NoError(t, err, "%s", output)
}
