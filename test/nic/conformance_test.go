package nic

import (
	"testing"

	"weft/internal/tool/conformance"
	"weft/test/internal/harness"
	"weft/test/internal/softnic"
)

func TestConformance(t *testing.T) {
	check(t, softnic.New(t, softnic.Server(softnic.MLX5, 2)).Hosts[0], "")
}

// check runs the cases that match, from the host's first device to its second.
func check(t *testing.T, host *softnic.Host, pattern string, settings ...string) {
	options := conformance.Options{Library: harness.Library(t), Devices: []int{0, 1}, Shrink: 16, Env: host.Env(settings...)}
	harness.CheckConformance(t, pattern, options)
}
