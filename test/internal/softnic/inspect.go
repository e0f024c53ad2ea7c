package softnic

// #include "fabric.h"
import "C"

import (
	"net/netip"
	"unsafe"
)

// Counters say what a NIC has done, for all processes together.
type Counters struct {
	// Doorbells counts the calls that posted Requests, of the four kinds that follow.
	Doorbells, Requests, Sends, Writes, WritesWithImmediate, Reads int
	Inlined                                                        int
	// Bytes is the payload of its requests that were delivered.
	Bytes                          int
	ReceiveDoorbells, Receives     int
	Completions, FailedCompletions int
	Arms, Interrupts               int
	// Commands counts calls of the firmware.
	Commands, Registrations, Deregistrations               int
	PairsMade, PairsDestroyed, QueuesMade, QueuesDestroyed int
	// GPUReads and GPUWrites count the requests that touched GPU memory through this NIC.
	// GPUFlushes are the RDMA reads among them.
	GPURegistrations, GPUReads, GPUWrites, GPUFlushes int
	// NotReady counts the times that it had no receive for a request, and Retries its timeouts.
	NotReady, Retries int
	// Reordered counts the writes that it landed out of order in whole lines of 128 bytes, and Torn those in half lines.
	Reordered, Torn int
	// Strays counts accesses to registered memory that was no longer mapped.
	Strays int
}

type counterArray [unsafe.Sizeof(Counters{}) / unsafe.Sizeof(0)]int

func (c Counters) plus(other Counters, times int) Counters {
	for i, count := range as[counterArray](&other) {
		as[counterArray](&c)[i] += times * count
	}
	return c
}

// Since returns what was counted after an earlier reading.
func (c Counters) Since(earlier Counters) Counters { return c.plus(earlier, -1) }

// Counters reads the counters.
func (n *NIC) Counters() Counters {
	defer n.lock()()
	return *as[Counters](&n.shared.counters)
}

// Opcode is a kind of request.
type Opcode uint32

// The opcodes.
const (
	Write              Opcode = C.IBV_WR_RDMA_WRITE
	WriteWithImmediate Opcode = C.IBV_WR_RDMA_WRITE_WITH_IMM
	Send               Opcode = C.IBV_WR_SEND
	SendWithImmediate  Opcode = C.IBV_WR_SEND_WITH_IMM
	Read               Opcode = C.IBV_WR_RDMA_READ
)

// PairNumber names a queue pair until it is destroyed.
type PairNumber uint32

// Request is a request that was posted.
type Request struct {
	ID               uint64
	Pair             PairNumber
	Opcode           Opcode
	Bytes            int
	Inline, Signaled bool
}

// TakeRequests returns those posted since the last call, or the latest few thousand of them.
func (n *NIC) TakeRequests() (requests []Request) {
	defer n.lock()()
	s := n.shared
	for s.taken = max(s.taken, s.recorded-C.HISTORY); s.taken < s.recorded; s.taken++ {
		r := s.history[s.taken%C.HISTORY]
		requests = append(requests, Request{
			uint64(r.id), PairNumber(r.pair), Opcode(r.opcode), int(r.length), r.flags&C.IBV_SEND_INLINE != 0, r.flags&C.IBV_SEND_SIGNALED != 0,
		})
	}
	return requests
}

// Pair is a queue pair that has been connected.
type Pair struct {
	Number, Peer PairNumber
	Port         int
	// Loop says that it is connected to itself, for flushes.
	Loop, Failed, SharedReceives bool
	// PostedReceives are those that wait, in its own queue or the shared one.
	PostedReceives int
	Inline         int
	ECEOptions     uint32
	Route          Route
}

// Route is how a pair was told to reach its peer.
type Route struct {
	MTU, PKeyIndex, ServiceLevel int
	Timeout, Retries             int
	LID                          uint16
	// The rest is set only if GID is valid.
	GID                       netip.Addr
	SourceIndex, TrafficClass int
}

// Pairs returns the connected pairs that exist now.
func (n *NIC) Pairs() (pairs []Pair) {
	defer n.lock()()
	f := n.shared.fabric
	for _, p := range f.pairs[:f.pair_count] {
		if p == nil || p.object.context.nic != n.shared || p.attributes.path_mtu == 0 {
			continue
		}
		a := &p.attributes
		pairs = append(pairs, Pair{
			Number: PairNumber(p.number), Peer: PairNumber(a.dest_qp_num), Port: int(a.port_num),
			Loop: p.destination == p.port && a.dest_qp_num == p.number, Failed: a.qp_state == C.IBV_QPS_ERR,
			SharedReceives: p.receives != &p.own_receives, PostedReceives: int(uint32(p.receives.posted) - uint32(p.receives.consumed)),
			Inline: int(a.cap.max_inline_data), ECEOptions: uint32(p.ece_options), Route: routeOf(a),
		})
	}
	return pairs
}

func routeOf(a *C.struct_ibv_qp_attr) Route {
	to := &a.ah_attr
	route := Route{
		MTU: 128 << a.path_mtu, PKeyIndex: int(a.pkey_index), ServiceLevel: int(to.sl),
		Timeout: int(a.timeout), Retries: int(a.retry_cnt), LID: uint16(to.dlid),
	}
	if to.is_global != 0 {
		route.GID, route.SourceIndex, route.TrafficClass = netip.AddrFrom16(to.grh.dgid).Unmap(), int(to.grh.sgid_index), int(to.grh.traffic_class)
	}
	return route
}

// Region is registered memory.
type Region struct {
	Bytes                          int
	GPU, DMABuf, Relaxed, Writable bool
}

// Regions returns those that exist now.
func (n *NIC) Regions() (regions []Region) {
	defer n.lock()()
	f := n.shared.fabric
	for _, r := range f.regions[:f.region_count] {
		if r.context != nil && r.context.nic == n.shared {
			regions = append(regions, Region{
				Bytes: int(r.length), GPU: r.gpu != nil, DMABuf: bool(r.by_dma_buf),
				Relaxed: r.access&C.IBV_ACCESS_RELAXED_ORDERING != 0, Writable: r.access&C.IBV_ACCESS_REMOTE_WRITE != 0,
			})
		}
	}
	return regions
}
