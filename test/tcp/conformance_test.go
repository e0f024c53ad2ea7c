package tcp

import (
	"testing"

	"weft/internal/tool/conformance"
	"weft/test/internal/harness"
)

// test/abi runs the suite with the defaults. A machine with few cores would never choose workers by itself.
func TestConformanceWithWorkers(t *testing.T) {
	harness.CheckConformance(t, "", conformance.Options{Library: harness.Library(t), Env: []string{"NCCL_SOCKET_IFNAME=lo", withWorkers}})
}

func TestConformanceOverIPv6(t *testing.T) {
	env := []string{"NCCL_SOCKET_IFNAME=lo", withWorkers, "NCCL_SOCKET_FAMILY=AF_INET6"}
	harness.CheckConformance(t, "^(self-connection|many-pending|every-size|random-traffic|killed-sender)$",
		conformance.Options{Library: harness.Library(t), Env: env})
}
