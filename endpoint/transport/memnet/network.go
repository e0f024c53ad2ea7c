// Package memnet is a back end that needs no C and no kernel. It lets the engine
// be tested, measured and put through faults.
//
// Like an RDMA NIC, it places a write whether or not the receiver polls, and
// whether or not the sender has since closed. Only the receiver's fence stops one.
package memnet

import (
	"errors"
	"slices"
	"sync"
	"time"
)

// Options says how a network behaves.
type Options struct {
	// Stepped holds every packet until Deliver is called for it.
	Stepped bool
	// NoCopy leaves payloads where they are, to measure what else a write costs.
	NoCopy bool
	// NoFence lets writes land through a closed path, which breaks the contract.
	NoFence bool
	// NoDrain loses what has landed on a path that closes before the next poll. That breaks it too.
	NoDrain bool
	// EarlyCompletion has a rail that Offloads complete what has not arrived. That does as well.
	EarlyCompletion bool
	// RoundTrip is what paths say of themselves. It delays nothing.
	RoundTrip time.Duration
	// Timing, unless nil, takes the place of Stepped and RoundTrip.
	Timing *Timing
}

// Network joins rails. One mutex guards it and everything on it.
type Network struct {
	options Options

	mu      sync.Mutex
	serial  uint64
	paths   map[uint64]*path
	regions map[uint64]*region
	flights []*path // those with packets in the air, when stepped
	opened  int
	reaches func(from, to *Rail) bool
	onGPU   []*region

	handedOver int // by fast paths
}

// New returns an empty network.
func New(options Options) *Network {
	return &Network{options: options, paths: map[uint64]*path{}, regions: map[uint64]*region{}}
}

func (n *Network) nextSerial() uint64 {
	n.serial++
	return n.serial
}

// Census counts what is open, and how often memory has been registered.
func (n *Network) Census() (paths, regions, registrations int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.paths), len(n.regions), n.opened
}

// Deliver moves one packet on, or half of a long write. Given how many paths
// have one that can pass, choose picks among them. It reports whether any had.
func (n *Network) Deliver(choose func(count int) int) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.flights = slices.DeleteFunc(n.flights, func(p *path) bool {
		p.flying = len(p.air) > 0
		return !p.flying
	})
	var passable []*path
	for _, p := range n.flights {
		if n.passes(p.lane.rail, p.peer.lane.rail) && (p.peer.closed || len(p.peer.inbox.packets) < inboxRoom) {
			passable = append(passable, p)
		}
	}
	if len(passable) > 0 {
		passable[choose(len(passable))].advance(choose)
	}
	return len(passable) > 0
}

// ErrBroken is the cause that Break gives.
var ErrBroken = errors.New("the connection was reset")

// Break gives one end of a connection, picked by choose, a Down event. What it
// has sent may still arrive.
func (n *Network) Break(choose func(count int) int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	var connected []uint64
	for serial, p := range n.paths {
		if p.peer != nil && !p.broken {
			connected = append(connected, serial)
		}
	}
	if slices.Sort(connected); len(connected) > 0 {
		n.paths[connected[choose(len(connected))]].fail(ErrBroken)
	}
}
