package endpoint_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"weft/endpoint/transport"
	"weft/endpoint/transport/memnet"
	"weft/internal/protocol"
	"weft/internal/wire"
)

var (
	schedules = flag.Uint64("schedules", 2000, "how many schedules the simulation runs")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first schedule")
)

// TestSimulation runs the real engine through seeded schedules that cut, delay,
// reorder and revive paths, and fail lanes, between any two steps of the protocol.
func TestSimulation(t *testing.T) {
	recoveries, fallbacks, handovers := 0, 0, 0
	for seed := *firstSeed; seed < *firstSeed+*schedules; seed++ {
		outcome, err := simulate(seed, memnet.Options{}, nil)
		require.NoError(t, err, "replay with: go test ./endpoint -run 'TestSimulation$' -seed %d -schedules 1\n%v", seed, outcome)
		recoveries += min(len(outcome.warnings), 1)
		fallbacks += min(len(containing(outcome.warnings, "TCP at")), 1)
		handovers += min(outcome.handedOver, 1)
	}
	t.Logf("%d of %d schedules lost a route that had worked, %d took a fallback, and %d stopped a busy fast path", recoveries, *schedules, fallbacks, handovers)
	require.GreaterOrEqual(t, uint64(handovers), *schedules/20, "too few schedules stop a fast path")
	require.GreaterOrEqual(t, uint64(fallbacks), *schedules/20, "too few schedules reach a fallback")
	require.GreaterOrEqual(t, uint64(recoveries), *schedules/4, "too few schedules reach recovery")
}

func TestSimulationFindsAMissingFence(t *testing.T) {
	for seed := range uint64(200) {
		if _, err := simulate(seed, memnet.Options{NoFence: true}, nil); err != nil {
			require.ErrorIs(t, err, errLateWrite)
			return
		}
	}
	t.Fatal("200 schedules passed on a network whose paths have no fence")
}

var errHang = errors.New("the traffic hangs")

// A sender that takes every receive for posted loses a streamed send in silence.
func TestSimulationFindsALostSend(t *testing.T) {
	allPosted := func(message *wire.Message) {
		if message.Resume != nil {
			message.Resume.Next = &wire.Key{Seq: 1 << 20}
		}
	}
	for seed := range uint64(500) {
		if _, err := simulate(seed, memnet.Options{}, allPosted); errors.Is(err, errHang) {
			return
		}
	}
	t.Fatal("500 schedules lost no send")
}

func TestASeedReplays(t *testing.T) {
	for seed := range uint64(20) {
		first, err := simulate(seed, memnet.Options{}, nil)
		require.NoError(t, err)
		second, err := simulate(seed, memnet.Options{}, nil)
		require.NoError(t, err)
		require.Equal(t, first, second)
	}
}

// outcome is what tells one run from another.
type outcome struct {
	warnings []string
	ended    time.Time
	nextDraw uint64
	// lostMessage says that a comm has rightly failed, as a NIC lost what it had acknowledged.
	lostMessage bool
	handedOver  int // messages, by fast paths
}

// Sizes are scaled down, pieces and all, so that a schedule takes a millisecond.
func randomShape(random *rand.Rand, software, gpu bool) shape {
	s := shape{
		rail: transport.RailInfo{
			CopiesOnCPU: software, SyscallPerPost: software, KernelRoutes: software, GPU: gpu, StrictOrder: true, MaxMessage: wire.MaxAckMsg << random.IntN(2),
			MinPiece: 512 * random.IntN(3), MaxPiece: 1024 * random.IntN(3), WriteDepth: 1 + random.IntN(4), ExtraPaths: random.IntN(2),
		},
		deviceRails: 1 + random.IntN(2), standbys: random.IntN(3), workers: random.IntN(3),
	}
	if gpu {
		s.far = random.IntN(s.standbys + 1)
	}
	return s
}

// addFallbacks puts TCP behind RDMA. It reports whether RDMA can join the hosts at all.
func addFallbacks(random *rand.Rand, sender, receiver *shape) (rdmaWorks bool) {
	for _, s := range []*shape{sender, receiver} {
		s.fallbacks, s.grouped = 1+random.IntN(2), random.IntN(4) > 0
	}
	if random.IntN(4) == 0 {
		broken := []*shape{sender, receiver}[random.IntN(2)]
		broken.noRDMA, broken.grouped, broken.far = true, false, 0
		return false
	}
	return random.IntN(4) > 0
}

func randomSizes(random *rand.Rand) []int {
	sizes, limits := make([]int, 4+random.IntN(30)), []int{1, 100, 1500, 6000}
	if random.IntN(20) == 0 {
		sizes, limits = make([]int, 600), []int{1, 20, 20, 20} // enough to run out of credit
	}
	for i := range sizes {
		sizes[i] = random.IntN(limits[random.IntN(len(limits))])
	}
	if random.IntN(4) == 0 { // as NCCL's Simple protocol sends them
		for i := 1; i < len(sizes); i += 2 {
			sizes[i] = 0
		}
	}
	return sizes
}

func simulate(seed uint64, options memnet.Options, edit func(*wire.Message)) (s outcome, err error) {
	random := rand.New(rand.NewPCG(seed, 0))
	software := random.IntN(2) == 0
	sender, receiver := randomShape(random, software, !software && random.IntN(4) == 0), randomShape(random, software, !software && random.IntN(2) == 0)
	offloads := !software && seed%4 > 0
	sender.rail.Offloads, receiver.rail.Offloads = offloads, offloads
	expects := !software && seed%8 == 4
	sender.rail.Expects, receiver.rail.Expects = expects, expects
	sender.rail.TakesTurns = offloads && seed%2 == 0
	rdmaWorks := software || random.IntN(3) == 0 || addFallbacks(random, &sender, &receiver)
	if software && random.IntN(3) > 0 {
		sender.rail.Streams, receiver.rail.Streams, receiver.grouped = true, true, random.IntN(5) == 0
		options.RoundTrip = time.Duration(random.IntN(2)) * time.Millisecond
	}
	goesFast := offloads && seed%8 > 4
	for _, s := range []*shape{&sender, &receiver} {
		if goesFast || expects && random.IntN(4) > 0 { // both want a comm of one path
			s.deviceRails, s.rail.ExtraPaths, s.rail.FastPath = 1, 0, goesFast && !s.noRDMA && random.IntN(8) > 0
		}
	}
	w, protocols := newWorld(seed, options, sender, receiver), []protocol.Terms{{}, withLL128}[random.IntN(2)]
	if w.a.edit = edit; random.IntN(2) == 0 {
		w.b.rails[random.IntN(len(w.b.rails))].FailRead(errNIC)
	}
	if h := w.hosts()[random.IntN(2)]; random.IntN(4) == 0 && len(h.standbys) > 0 {
		h.standbys[len(h.standbys)-1].RefuseMemory(errNIC)
	}
	if !rdmaWorks {
		w.network.SetReach(func(from, _ *memnet.Rail) bool { return from.Info().Transport == fallbackTransport })
	}
	defer func() {
		s = outcome{append(w.a.warnings, w.b.warnings...), w.now, w.random.Uint64(), w.lostPiece && isLostMessage(err), w.network.HandedOver()}
		if s.lostMessage {
			err = nil
		}
		err = errors.Join(err, w.close())
	}()
	flows := make([]*traffic, 1+random.IntN(2))
	for i := range flows {
		p := plan{tags: 1 + random.Int32N(3), slack: 2000 * random.IntN(2), sizes: randomSizes(random), protocols: protocols}
		p.hostMemory = !rdmaWorks || random.IntN(4) == 0
		p.gpuSource = !p.hostMemory && w.a.device().GPU()
		if sender.rail.Streams && random.IntN(4) > 0 { // a second tag ends streaming
			p.tags, p.lateReceives = 1, random.IntN(2) == 0
			for j := range p.sizes[:min(len(p.sizes), 30)] {
				if random.IntN(8) == 0 {
					p.sizes[j] += 64 << 10 // too long to be copied, on a short link
				}
			}
		}
		if goesFast {
			p.tags, p.inBursts, p.sizes = 1, true, slices.Concat(p.sizes, randomSizes(random), randomSizes(random))
		}
		if flows[i], err = w.newTraffic(random, p); err != nil {
			return s, err
		}
		flows[i].closeWhenSent = random.IntN(3) == 0
	}
	if err := w.runWithFaults(flows); err != nil {
		return s, err
	}
	return s, errors.Join(w.repairAndFinish(flows), checkFarRails(w.b.standbys[receiver.standbys-receiver.far:], protocols))
}

func checkFarRails(far []*memnet.Rail, protocols protocol.Terms) error {
	for _, rail := range far {
		if relaxed, strict := rail.GPUBytes(); relaxed > 0 || strict > 0 && protocols.NoLL128 != "" {
			return fmt.Errorf("%s is far from the GPU, and wrote %d bytes there with relaxed ordering and %d with strict", rail.Info().Name, relaxed, strict)
		}
	}
	return nil
}

// runWithFaults takes random steps, with faults among them, for less than the outage limit.
func (w *world) runWithFaults(flows []*traffic) error {
	start, faultEvery := w.now, 15+w.random.IntN(200)
	for steps := w.random.IntN(3000); steps > 0 && w.now.Sub(start) < simOutage/4; steps-- {
		h, flow := w.hosts()[w.random.IntN(2)], flows[w.random.IntN(len(flows))]
		var err error
		switch step := w.random.IntN(12); {
		case w.random.IntN(faultEvery) == 0:
			w.fault(h)
		case step < 4:
			w.deliver()
		case step < 5:
			w.tick()
		case h.stopped:
		case step < 7:
			h.handleControl()
		case step < 10:
			if steppers := h.engine.Steppers(); len(steppers) > 0 {
				steppers[w.random.IntN(len(steppers))]()
			}
		case h == w.a:
			err = flow.stepSender(w.random)
		default:
			err = flow.stepReceiver(w.random)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *world) fault(h *simHost) {
	rail := w.random.IntN(len(h.rails))
	switch w.random.IntN(10) {
	case 0, 1:
		w.network.Break(w.random.IntN)
	case 2:
		h.rails[rail].Silence(w.random.IntN(2) == 0, w.random.IntN(2) == 0)
	case 3:
		h.setLink(rail, false)
	case 4:
		h.stopped = w.random.IntN(3) == 0
	case 5:
		for range w.random.IntN(200) {
			w.tick()
		}
	case 6:
		w.failNIC(h.rails[rail])
	default:
		h.setLink(rail, true)
	}
}

// repairAndFinish repairs one rail of each host, and demands that everything arrives. Then
// it repairs the rest, which lets the late packets loose.
func (w *world) repairAndFinish(flows []*traffic) error {
	for _, h := range w.hosts() {
		h.stopped = false
		h.setLink(w.random.IntN(len(h.rails)), true)
	}
	var err error
	repairAll := func() {
		for _, h := range w.hosts() {
			for rail := range h.rails {
				h.setLink(rail, true)
			}
		}
	}
	finished := func() bool {
		done := true
		for _, flow := range flows {
			for range 8 {
				err = errors.Join(err, flow.stepSender(w.random), flow.stepReceiver(w.random))
			}
			done = done && flow.finished()
		}
		return done || err != nil
	}
	if _, reached := w.until(simOutage/4, finished); !reached {
		repairAll()
		if _, reached = w.until(time.Minute, finished); !reached {
			return errHang
		}
	}
	if err != nil {
		return err
	}
	repairAll()
	if _, reached := w.until(simStall/2, func() bool { return len(w.a.engine.Snapshot().Waits) == 0 }); !reached {
		return errors.New("a send that has arrived is never acknowledged")
	}
	for _, flow := range flows {
		err = errors.Join(err, flow.checkNoLateWrite(), flow.close())
	}
	w.settle()
	if paths, regions, _ := w.network.Census(); paths+regions > 0 {
		err = errors.Join(err, fmt.Errorf("%d paths and %d regions are left open", paths, regions))
	}
	return err
}
