package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"time"

	"weft/internal/host/counters"
	"weft/internal/host/sysroot"
	"weft/internal/tool/child"
	"weft/internal/tool/nccl"
)

const (
	// trialPhases are connecting, the latency, the loss, and a stream each way.
	trialPhases = 5

	smallSize = 8
	// A stream's messages grow with its rate, up to the size that NCCL gives most.
	leastStreamSize, mostStreamSize = 64 << 10, 512 << 10
	// Batches grow until one takes at least half of this.
	roundTripTime, streamTime = 20 * time.Millisecond, 400 * time.Millisecond
	batchGrowth               = 4

	// Loss is counted over batches of round trips of one packet: at least the fewest, and more while there is time.
	// Once a packet is lost there is more time, to learn the rate. Each loss takes TCP 200 ms, and a few are enough.
	packetSize, lossBatch              = 1 << 10, 16
	fewestLossBatches, mostLossBatches = 10, 64
	lossTime, lossTimeOnceSeen         = 100 * time.Millisecond, 1500 * time.Millisecond
	enoughLost                         = 4

	// An end that waits for less of its time than leastWaiting may be what limits the stream. So may one over sockets
	// that uses more cores than mostCores, as its workers do the copying. An RDMA NIC needs the CPU only to keep ahead of it.
	leastWaiting, mostCores, mostBehind = 0.75, 0.5, 0.2
	// leastBacklog is the part of a stream for which a socket must have had data for the link.
	leastBacklog = 0.8
)

// phaseLimit ends a phase on a link that moves, but hardly.
func phaseLimit(s TrialSetup) time.Duration { return 3 * s.patience() }

// TrialRole is the process of one end. An executable that runs trials must pass it to child.Main.
var TrialRole = child.Role{Name: "trial-end", Run: runTrialEnd}

// trialEnd is the state of that process.
type trialEnd struct {
	TrialSetup
	plugin  *plugin
	link    *patient
	memory  []byte
	nic     counters.NIC
	batches uint64
}

// runTrialEnd stays until its parent closes the link. Its exit would give the other end an error that hides the cause.
func runTrialEnd(parent child.Link) error {
	runtime.LockOSThread()
	setup, err := child.Receive[TrialSetup](context.Background(), parent, 0)
	if err != nil {
		return fmt.Errorf("the check %w", err)
	}
	e := trialEnd{TrialSetup: setup, nic: counters.Find(sysroot.Live, setup.Device)}
	e.plugin = &plugin{path: setup.Library, wantedDevice: setup.Device}
	e.link = &patient{transport: e.plugin, patience: setup.patience()}
	opened, failure := e.plugin.listen()
	if !e.Sockets {
		stayNear(e.plugin.pciPath)
	}
	if answer(parent, opened, explained(failure)) == nil {
		if order, err := child.Receive[trialOrder](context.Background(), parent, 0); err == nil && child.Send(parent, e.run(order)) == nil {
			_, _ = child.Receive[trialOrder](context.Background(), parent, 0)
		}
	}
	nccl.Exit(0) // so that the plugin clears up after itself
	return nil
}

// explained prefers the plugin's warning to its result code, which says little.
func explained(failure error) error {
	if warnings := takeWarnings(); failure != nil && len(warnings) > 0 && !errors.Is(failure, errWrongData) && !errors.Is(failure, errStalled) {
		return errors.New(warnings[len(warnings)-1])
	}
	return failure
}

func (e *trialEnd) run(order trialOrder) (result TrialResult) {
	before := e.nic.Read()
	if err := e.try(order, &result); err != nil {
		result.Error = fmt.Sprintf("%.*s", maxErrorText, explained(err))
		result.Stalled, result.WrongData = errors.Is(err, errStalled), errors.Is(err, errWrongData)
	}
	gained := e.nic.Read().Since(before)
	if result.Errors = gained.Errors; !e.Sockets {
		result.Out.Packets, result.Out.Resent = gained.Packets, gained.Retransmits
	}
	return result
}

func (e *trialEnd) try(order trialOrder, result *TrialResult) error {
	e.link.begin(phaseLimit(e.TrialSetup))
	if err := e.plugin.connectOr(order.Handle, func() error { return e.link.polled(false) }); err != nil {
		return err
	}
	memory, err := nccl.Alloc(memoryFor(batch{Stream: true, Size: mostStreamSize}))
	if err != nil {
		return err
	}
	e.memory = memory.Bytes()
	if err := e.plugin.register(e.memory); err != nil {
		return err
	}
	trips, err := e.ramp(order.Rank, batch{Size: smallSize, Count: 1}, roundTripTime)
	if err != nil {
		return err
	}
	result.Latency = max(trips.elapsed/time.Duration(2*trips.Count), 1)
	if e.Sockets {
		if err := e.countLoss(order.Rank, &result.Out); err != nil {
			return err
		}
	}
	for _, role := range []int{order.Rank, 1 - order.Rank} {
		half := &result.Out
		if role == 1 {
			half = &result.In
		}
		if err := e.stream(role, half); err != nil {
			return err
		}
	}
	return nil
}

// countLoss keeps one packet in flight. In a stream, TCP fills the queues of a healthy link until they overflow.
func (e *trialEnd) countLoss(role int, out *Half) (err error) {
	before := readSockets()
	defer func() { out.Packets, out.Resent = readSockets().sent(before) }()
	e.link.begin(phaseLimit(e.TrialSetup))
	for done, began := 0, time.Now(); ; done++ {
		own, next := batch{Size: packetSize}, batch{}
		if _, lost := readSockets().sent(before); wantsMorePackets(done, lost, time.Since(began)) {
			own.Count = lossBatch
		}
		// Each end knows only its own losses, so either may ask for more.
		for _, turn := range []int{role, 1 - role} {
			asked, err := e.announce(turn, own)
			if err != nil {
				return err
			} else if asked.Count > 0 {
				next = asked
			}
		}
		if next.Count == 0 {
			return nil
		}
		if _, err := newTraffic(e.link, role, next, e.memory).run(); err != nil {
			return err
		}
	}
}

func wantsMorePackets(batches int, lost uint64, elapsed time.Duration) bool {
	switch {
	case lost >= enoughLost || batches == mostLossBatches:
		return false
	case lost > 0:
		return elapsed < lossTimeOnceSeen
	}
	return elapsed < lossTime || batches < fewestLossBatches && elapsed < lossTimeOnceSeen
}

// stream sends in role 0, and receives in role 1.
func (e *trialEnd) stream(role int, half *Half) error {
	before, arrived := readInterfaces(), e.link.largeArrivals
	last, err := e.ramp(role, batch{Stream: true, Size: leastStreamSize, Count: inFlight}, streamTime)
	if half.Began, half.Moved = true, e.link.largeArrivals > arrived; err != nil {
		return err
	}
	seconds := last.elapsed.Seconds()
	if half.Busy = last.waited.Seconds() < leastWaiting*seconds; e.Sockets {
		half.Busy = half.Busy || last.cpu.Seconds() > mostCores*seconds
		half.Carrier = readInterfaces().carrier(before, role, last.total, e.Device)
	} else {
		half.Busy = half.Busy && last.behind.Seconds() > mostBehind*seconds
	}
	if role == 0 {
		half.Gbps = float64(last.Size) * float64(last.Count) * 8 / seconds / 1e9
		half.Backlogged = e.Sockets && last.backlog.Seconds() >= leastBacklog*seconds
	}
	return nil
}

// sample is a batch that has run. total has the bytes of the batches before it too.
type sample struct {
	batch
	pace
	elapsed, cpu, backlog time.Duration
	total                 uint64
}

// ramp runs batches that role 0 chooses, and returns the last. The first only warms the link.
// A batch is timed from its first byte to the receiver's word that it has the last, so no rate comes out too high.
func (e *trialEnd) ramp(role int, next batch, target time.Duration) (last sample, err error) {
	e.link.begin(phaseLimit(e.TrialSetup))
	for {
		if next, err = e.announce(role, next); err != nil || next.Count == 0 {
			return last, err
		}
		stopWatching := watchBacklog()
		e.link.pace = pace{}
		took, err := newTraffic(e.link, role, next, e.memory).run()
		backlog := stopWatching()
		if err != nil {
			return last, err
		}
		isWarm := last.Count > 0
		last = sample{next, e.link.pace, took.Elapsed, took.CPU, backlog, last.total + uint64(next.Size*next.Count)}
		if next = next.scaled(min(target.Seconds()/took.Elapsed.Seconds(), batchGrowth)); isWarm && took.Elapsed >= target/2 || last.Count == maxCount {
			next.Count = 0
		}
	}
}

// scaled returns a batch that takes factor times as long, or else the shortest.
func (b batch) scaled(factor float64) batch {
	bytes := int(float64(b.Size) * float64(b.Count) * factor)
	if b.Stream {
		b.Size = min(max(1<<bits.Len(uint(bytes/inFlight/8)), leastStreamSize), mostStreamSize)
	}
	b.Count = min(max(bytes/b.Size, b.slots()), maxCount)
	return b
}

// announce passes the next batch from role 0 to role 1. A count of zero ends the phase.
func (e *trialEnd) announce(role int, b batch) (batch, error) {
	t := newTraffic(e.link, role, batch{Size: smallSize}, e.memory)
	binary.LittleEndian.PutUint64(t.signalOut, uint64(b.Size)<<32|uint64(b.Count))
	if err := t.signal(0); err != nil {
		return b, err
	}
	if role == 1 {
		word := binary.LittleEndian.Uint64(t.signalIn)
		b.Size, b.Count = int(word>>32), int(uint32(word))
	}
	if b.Size <= 0 || b.Size > mostStreamSize || b.Count > maxCount || b.Count != 0 && b.Count < b.slots() {
		return b, fmt.Errorf("%w: a batch of %d messages of %d bytes was announced", errWrongData, b.Count, b.Size)
	}
	e.batches++
	b.Seed = scramble(e.batches)
	return b, nil
}
