package stuck

import (
	"fmt"
	"testing"

	"weft/test/internal/collective"
	"weft/test/internal/harness"
)

func TestMain(m *testing.M) {
	harness.RunChild(m)
	m.Run()
}

const timeAll = "NCCL_WEFT_GPU_TIMING=all"

var (
	allReduce = collective.Call{Op: "AllReduce", Count: 1024}
	allGather = collective.Call{Op: "AllGather", Count: 256}
	broadcast = collective.Call{Op: "Broadcast", Count: 16, Peer: 1}
)

func sendTo(peer int) collective.Call { return collective.Call{Op: "Send", Count: 64, Peer: peer} }

func receiveFrom(peer int) collective.Call { return collective.Call{Op: "Recv", Count: 64, Peer: peer} }

// fromVersion runs a test on each table from the given one.
func fromVersion(t *testing.T, oldest int, test func(t *testing.T, version int)) {
	for version := oldest; version <= collective.Newest; version++ {
		t.Run(fmt.Sprint("v", version), func(t *testing.T) { test(t, version) })
	}
}
