package endpoint_test

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"weft/endpoint/transport/memnet/timed"
	"weft/internal/fault"
	"weft/internal/log"
	"weft/test/cluster/layout"
)

var clusters = flag.Uint64("clusters", 300, "how many generated clusters the simulation runs")

const (
	leastSpeed                  = 0.9 // of a plain socket's
	lostLinkPause, silencePause = 100 * time.Millisecond, 2 * time.Second
	// hang is longer than all of weft's own limits.
	hang = 3 * time.Minute
)

// TestClusters runs the real engine on generated clusters, beside a plain socket.
func TestClusters(t *testing.T) {
	var total figures
	for seed := *firstSeed; seed < *firstSeed+*clusters; seed++ {
		runTrial(t, seed, &total)
	}
	t.Log(&total)
}

// TestRareClusters keeps the cases that the first seeds lack.
func TestRareClusters(t *testing.T) {
	for name, seed := range map[string]uint64{
		"small sends on a link that holds more than their copies": 722,
		"large sends behind a queue that grows":                   755,
		"small sends behind a queue that grows":                   1490,
		"a ring with more routes than one wave of probes":         1589,
	} {
		t.Run(name, func(t *testing.T) { runTrial(t, seed, &figures{}) })
	}
}

func runTrial(t *testing.T, seed uint64, total *figures) {
	t.Helper()
	trial := newTrial(seed, total)
	err := fault.Catch(trial.run)
	if fault.KindOf(err) != fault.Internal { // after a panic a lock may be held
		err = errors.Join(err, trial.close())
	}
	if err != nil {
		t.Errorf("seed %d: %v\nreplay with: go test ./endpoint -run TestClusters -seed %[1]d -clusters 1\n%[3]v", seed, err, trial)
	}
}

// figures sums up many trials.
type figures struct {
	speeds                          []float64
	detours                         int
	switchlessStarts, unsoundStarts []time.Duration
	lostLinks, silentLinks          []time.Duration
}

func (f *figures) String() string {
	return fmt.Sprint(f.detours, " detours",
		"\nspeed beside a plain socket: ", spread("%.2f", f.speeds),
		"\nconnecting with no switch: ", spread("%v", f.switchlessStarts),
		"\nconnecting despite a mishap or loss: ", spread("%v", f.unsoundStarts),
		"\npause for a lost link: ", spread("%v", f.lostLinks),
		"\npause for silent loss, with an equal standby: ", spread("%v", f.silentLinks))
}

func spread[T float64 | time.Duration](format string, values []T) string {
	if slices.Sort(values); len(values) == 0 {
		return "none"
	}
	return fmt.Sprintf("least "+format+", median "+format+", most "+format+" of %d", values[0], values[len(values)/2], values[len(values)-1], len(values))
}

// trial is a job on one cluster.
type trial struct {
	*fleet
	random  *rand.Rand
	workers int
	figures *figures
	streams []*fleetStream
	// measured is the first stream of the cluster's measured pair.
	measured *fleetStream
}

func newTrial(seed uint64, figures *figures) *trial {
	cluster, random := layout.Generate(seed), rand.New(rand.NewPCG(seed, 2))
	if cluster.HasRDMA() || cluster.RoundTrip == layout.ShortRoundTrip && cluster.Crowd == 0 && random.IntN(2) == 0 {
		cluster.SpeedUp(250)
	}
	workers := 2 * random.IntN(2)
	return &trial{fleet: newFleet(cluster, workers), random: random, workers: workers, figures: figures}
}

func (t *trial) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%v%d workers\n", t.Cluster, t.workers)
	for _, host := range t.Hosts {
		for _, line := range t.hosts[host].lines {
			if line.level > log.Info || *clusters == 1 {
				fmt.Fprintf(&text, "  %12v %s\n", line.at, line.text)
			}
		}
	}
	return text.String()
}

func (t *trial) run() error {
	for _, step := range []func() error{t.connect, t.exchange, t.race, t.checkWarnings, t.breakLink} {
		if err := step(); err != nil || t.failure != nil {
			return errors.Join(t.failure, err)
		}
	}
	return nil
}

// connect makes two comms for each pair that a plain socket joins, all at once.
func (t *trial) connect() error {
	for _, pair := range t.Pairs() {
		if t.Yardstick(pair) != nil {
			t.streams = append(t.streams, t.newStream(pair), t.newStream(pair))
		}
	}
	t.measured = t.streams[slices.IndexFunc(t.streams, func(s *fleetStream) bool { return s.Pair == t.Measured() })]
	waits := func(s *fleetStream) bool { return !s.connected() }
	limit, isSound := hang, t.Mishap == layout.NoMishap && t.Loss == 0
	if isSound { // the facts alone tell the route, so no dial need run out
		limit = 500*time.Millisecond + 10*t.RoundTrip
	}
	if !t.until(limit, func() bool { return !slices.ContainsFunc(t.streams, waits) }) {
		return fmt.Errorf("%v is not connected after %v", t.streams[slices.IndexFunc(t.streams, waits)].Pair, limit)
	}
	if took := t.clock.Now().Round(time.Millisecond); !isSound {
		t.figures.unsoundStarts = append(t.figures.unsoundStarts, took)
	} else if t.RoundTrip == layout.ShortRoundTrip && t.Cabling != layout.Switched {
		t.figures.switchlessStarts = append(t.figures.switchlessStarts, took)
	}
	return nil
}

func (t *trial) drain() error {
	busy := func(s *fleetStream) bool { return !s.idle() }
	if !t.until(hang, func() bool { return !slices.ContainsFunc(t.streams, busy) }) {
		return errHang
	}
	return nil
}

// exchange has every comm send at once, as an all-to-all does.
func (t *trial) exchange() error {
	for _, s := range t.streams {
		s.allowed += 2
	}
	err := t.drain()
	t.pass(50*time.Millisecond + 5*t.RoundTrip) // for the last paths to come up
	return err
}

// racePlain returns how many messages a plain socket moves in a span that evens out its luck, and how long they take.
func (t *trial) racePlain() (messages int, took time.Duration) {
	const leastMessages = 32
	c, span := newCables(t.Cluster), 20*t.RoundTrip
	if t.Loss > 0 {
		span = max(span, 4*time.Second)
	}
	if t.Crowd > 0 {
		span = max(span, 8*t.Queue)
	}
	pair := t.Measured()
	socket := c.socket(t.Socket(pair.From, t.Yardstick(pair)))
	c.setCrowd(t.Crowd)
	var write func()
	write = func() {
		socket.Write(timed.Write{Size: t.MessageSize, Taken: write, Arrived: func() { messages, took = messages+1, c.clock.Now() }})
	}
	for write(); messages < leastMessages || took < span; {
		c.clock.Step()
	}
	return messages, took
}

// race has the measured comm move as much as a plain socket has, alone on the same cables.
func (t *trial) race() error {
	messages, plain := t.racePlain()
	s, began := t.measured, t.clock.Now()
	goal := s.received + messages
	s.allowed = math.MaxInt
	t.setCrowd(t.Crowd)
	finished := t.until(hang+10*plain, func() bool { return s.received >= goal })
	took := t.clock.Now() - began
	s.allowed = s.sent
	if !finished {
		return fmt.Errorf("%v: %w, where a plain socket takes %v", s.Pair, errHang, plain)
	}
	err, speed := t.drain(), plain.Seconds()/took.Seconds()
	if t.figures.speeds = append(t.figures.speeds, speed); speed < leastSpeed {
		return fmt.Errorf("%v runs at %.2f of a plain socket to %v: %d messages take %v, and not %v",
			s.Pair, speed, t.Yardstick(s.Pair), messages, took, plain)
	}
	return err
}

// warnings returns what a pair's sender has said of its receiver.
func (t *trial) warnings(pair layout.Pair) (texts []string) {
	for _, line := range t.hosts[pair.From].lines {
		if line.level > log.Info && strings.Contains(line.text, pair.To.Name) {
			texts = append(texts, line.text)
		}
	}
	return texts
}

// checkWarnings first lets all probes and bulk paths come and go.
func (t *trial) checkWarnings() (err error) {
	t.setCrowd(0)
	t.pass(12 * time.Second)
	for _, pair := range t.Pairs() {
		count := len(t.warnings(pair))
		err, t.figures.detours = errors.Join(err, t.JudgeWarnings(pair, count)), t.figures.detours+count
	}
	return err
}

// standbyFor returns the speed of the best route that does without a NIC, and whether one is the equal of NCCL's choice.
func (t *trial) standbyFor(pair layout.Pair, broken *layout.NIC) (mbps int, equal bool) {
	for _, a := range pair.From.NICs {
		for _, b := range pair.To.NICs {
			if a != broken && b != broken && t.Joined(a, b) {
				speed := min(a.Mbps, b.Mbps)
				mbps, equal = max(mbps, speed), equal || a.RDMA == broken.RDMA && speed >= min(pair.From.Chosen.Mbps, pair.To.Chosen.Mbps)
			}
		}
	}
	return mbps, equal
}

// breakLink takes one of the measured pair's NICs away under traffic, and gives it back.
func (t *trial) breakLink() error {
	s := t.measured
	nic := []*layout.NIC{s.From.Chosen, s.To.Chosen}[t.random.IntN(2)]
	standby, equal := t.standbyFor(s.Pair, nic)
	if t.Verdict(s.Pair) != layout.Direct || standby == 0 || t.RoundTrip > 2*time.Millisecond || t.Loss > 0 {
		return nil
	}
	// A message's own time on the wire is no pause, so they are short on slow links.
	s.size = min(t.MessageSize, min(standby, s.From.Chosen.Mbps, s.To.Chosen.Mbps)*1000/8)
	kind := linkFaults[t.random.IntN(len(linkFaults))]
	for range 10 { // which also brings the measured round trips down, after a crowd
		t.trickle(time.Millisecond, t.clock.Now()+1, never)
	}
	t.clock.After(time.Duration(t.random.Int64N(int64(time.Millisecond))), func() { kind.set(t.fleet, nic, true) })
	s.longestGap = 0
	if !t.trickle(10*time.Millisecond, t.clock.Now()+hang, func() bool { return len(t.warnings(s.Pair)) > 0 }) {
		return fmt.Errorf("%s at %v gives no warning for %v", kind.name, nic, s.Pair)
	}
	t.trickle(10*time.Millisecond, t.clock.Now()+200*time.Millisecond, never)
	pause, limit := s.longestGap.Round(time.Millisecond), hang
	if kind.tells {
		limit, t.figures.lostLinks = lostLinkPause, append(t.figures.lostLinks, pause)
	} else if equal && t.Crowd == 0 { // an idle socket remembers the crowd's round trip, and patience follows that
		limit, t.figures.silentLinks = silencePause, append(t.figures.silentLinks, pause)
	}
	if pause >= limit {
		return fmt.Errorf("%s at %v pauses %v for %v", kind.name, nic, s.Pair, pause)
	}
	if count := len(t.warnings(s.Pair)); count > 1 && equal {
		return fmt.Errorf("%s at %v gives %d warnings for %v", kind.name, nic, count, s.Pair)
	}

	kind.set(t.fleet, nic, false)
	out, in := t.out[s.From.Chosen], t.in[s.To.Chosen]
	s.size, out.Carried, in.Carried = t.MessageSize, 0, 0
	if !t.trickle(time.Second, t.clock.Now()+time.Minute, func() bool { return min(out.Carried, in.Carried) > 8*s.size }) {
		return fmt.Errorf("%v stays away from %v after the end of %s", s.Pair, nic, kind.name)
	}
	return nil
}

func never() bool { return false }

// trickle has the measured comm send a few messages, wait for them and rest, until the deadline or done.
func (t *trial) trickle(rest, deadline time.Duration, done func() bool) bool {
	for t.clock.Now() < deadline && t.failure == nil && !done() {
		t.measured.allowed += 1 + t.random.IntN(ncclWindow)
		t.fail(t.drain())
		t.pass(rest)
		t.measured.lastArrival = t.clock.Now()
	}
	return done()
}

type linkFault struct {
	name           string
	out, in, tells bool
}

var linkFaults = []linkFault{
	{"a lost link", true, true, true},
	{"a lost link", true, true, true},
	{"silent loss both ways", true, true, false},
	{"silent loss outwards", true, false, false},
	{"silent loss inwards", false, true, false},
}

func (l linkFault) set(f *fleet, nic *layout.NIC, broken bool) {
	f.out[nic].Cut, f.in[nic].Cut = broken && l.out, broken && l.in
	for _, h := range f.Hosts {
		for _, n := range h.NICs {
			// Both ends of a cable lose their carrier.
			if l.tells && (n == nic || f.Cabling != layout.Switched && n.Segment == nic.Segment) {
				f.hosts[h].tellLink(n, !broken)
			}
		}
	}
}
