package nic

import (
	"os"
	"slices"
	"testing"

	"weft/test/internal/harness"
	"weft/test/internal/inprocess"
	"weft/test/internal/softnic"
)

const (
	// noFailover is for tests of the error that a fault gives where it is final.
	noFailover = "NCCL_WEFT_FAILOVER=0"
	// anyBackend leaves the choice to weft, which then has TCP as a last resort.
	anyBackend = "NCCL_WEFT_BACKEND=auto"
	// quickRetries has a NIC give up after 34 ms.
	quickRetries = "NCCL_IB_TIMEOUT=10"
)

// onHost runs the body in a process on a host of its own.
func onHost(t *testing.T, spec softnic.HostSpec, settings []string, body func(*softnic.Host)) {
	t.Helper()
	if !harness.IsIsolated() {
		t.Parallel()
		settings = append(slices.Clone(settings), libraryVariable+"="+harness.Library(t), plainVariable+"="+harness.PlainLibrary(t))
	}
	host := softnic.New(t, spec).Hosts[0]
	host.Run(t, settings, func() { body(host) })
}

// These spare each such process a run of the Go tool.
const (
	libraryVariable = "WEFT_TEST_LIBRARY"
	plainVariable   = "WEFT_TEST_PLAIN_LIBRARY"
)

func load(t *testing.T) *inprocess.Plugin {
	t.Helper()
	return inprocess.Load(t, os.Getenv(libraryVariable))
}

// loadNode loads another node. A process has room for only one library with the race detector.
func loadNode(t *testing.T, settings ...string) *inprocess.Plugin {
	t.Helper()
	return inprocess.LoadCopy(t, os.Getenv(plainVariable), settings...)
}

// onNetworks plugs the host's NICs into these networks, in order.
func onNetworks(spec softnic.HostSpec, networks ...int) softnic.HostSpec {
	for i, network := range networks {
		spec.Switches[i].NICs[0].Ports = []softnic.PortSpec{{Network: network}}
	}
	return spec
}

// where returns the items that fit.
func where[T any](items []T, fits func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !fits(item) })
}

// distinct returns one value of each kind that the items have, in the order of their first coming.
func distinct[T any, V comparable](items []T, value func(T) V) (values []V) {
	for _, item := range items {
		if !slices.Contains(values, value(item)) {
			values = append(values, value(item))
		}
	}
	return values
}

// connections returns the NIC's pairs that lead to another.
func connections(n *softnic.NIC) []softnic.Pair {
	return where(n.Pairs(), func(p softnic.Pair) bool { return !p.Loop })
}

func routesOf(n *softnic.NIC) []softnic.Route {
	return distinct(connections(n), func(p softnic.Pair) softnic.Route { return p.Route })
}

func isRelaxed(r softnic.Region) bool { return r.Relaxed }

// regionsOf returns those of a size.
func regionsOf(n *softnic.NIC, size int) []softnic.Region {
	return where(n.Regions(), func(r softnic.Region) bool { return r.Bytes == size })
}

// write is a remote write that was posted.
type write struct {
	bytes     int
	immediate bool
}

// takeWrites returns those of the NIC's latest requests.
func takeWrites(n *softnic.NIC) (writes []write) {
	for _, r := range n.TakeRequests() {
		if r.Opcode == softnic.Write || r.Opcode == softnic.WriteWithImmediate {
			writes = append(writes, write{r.Bytes, r.Opcode == softnic.WriteWithImmediate})
		}
	}
	return writes
}
