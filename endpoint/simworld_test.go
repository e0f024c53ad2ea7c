package endpoint_test

import (
	"errors"
	"math/rand/v2"
	"time"

	"weft/endpoint"
	"weft/endpoint/transport/memnet"
)

// world is two hosts on a stepped network under a fake clock. Nothing in it
// happens unless it is called for, so a seed decides everything.
type world struct {
	random  *rand.Rand
	network *memnet.Network
	now     time.Time
	a, b    *simHost // a sends to b

	lostPiece bool // in the reset of a NIC
}

func newWorld(seed uint64, options memnet.Options, a, b shape) *world {
	options.Stepped = !options.NoCopy // which is for measuring, as stepping allocates
	w := &world{random: rand.New(rand.NewPCG(seed, 1)), network: memnet.New(options), now: time.Unix(1e9, 0)}
	clock := func() time.Time { return w.now }
	w.a, w.b = newSimHost("a", w.network, a, clock), newSimHost("b", w.network, b, clock)
	w.a.peer, w.b.peer = w.b, w.a
	return w
}

// newTraffic also watches what the receiver's GPU sees.
func (w *world) newTraffic(random *rand.Rand, p plan) (*traffic, error) {
	t, err := newTraffic(w.network, w.a.device(), w.b.device(), random, p)
	own := len(w.b.device().Rails())
	t.flushes, t.ownRails, t.standbys = t.gpu, w.b.rails[:own], w.b.rails[own:]
	return t, err
}

func (w *world) hosts() [2]*simHost { return [2]*simHost{w.a, w.b} }

func (w *world) close() error { return errors.Join(w.a.engine.Close(), w.b.engine.Close()) }

func (w *world) deliver() bool { return w.network.Deliver(w.random.IntN) }

func (w *world) tick() {
	w.now = w.now.Add(endpoint.Tick)
	for _, h := range w.hosts() {
		if !h.stopped {
			h.running += endpoint.Tick
			h.engine.FireTimers(h.running)
		}
	}
}

// settle does all that can be done without time passing.
func (w *world) settle() {
	for moved := true; moved; {
		moved = w.deliver()
		for _, h := range w.hosts() {
			moved = h.handleControl() || moved
			for _, step := range h.engine.Steppers() {
				moved = !h.stopped && step() || moved
			}
		}
	}
}

// until lets time pass while done is false, and returns how much that took.
func (w *world) until(limit time.Duration, done func() bool) (took time.Duration, reached bool) {
	for ; took <= limit; took += endpoint.Tick {
		if w.settle(); done() {
			return took, true
		}
		w.tick()
	}
	return took, false
}

func (w *world) pass(span time.Duration) { w.until(span, func() bool { return false }) }
