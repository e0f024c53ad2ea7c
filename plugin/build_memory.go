//go:build weftmemory

package plugin

import (
	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
)

// This build moves no payload and reaches no other process. It shows what a
// message costs in weft itself, on two devices shaped like RDMA NICs.
func init() {
	testBackend = func() backend {
		network := memnet.New(memnet.Options{NoCopy: true})
		chosen := backend{name: "memory", provider: "none"}
		for _, name := range []string{"mem0", "mem1"} {
			rail := network.NewRail(transport.RailInfo{Name: name, GPU: true, Offloads: true, WriteDepth: 32})
			chosen.rails = append(chosen.rails, rail)
		}
		return chosen
	}
}
