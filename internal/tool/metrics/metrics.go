// Package metrics gives snapshots in Prometheus's terms. It sums over peers, so that the series of
// a job grow with its ranks, and not with pairs of ranks.
package metrics

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"weft/internal/monitor"
	"weft/internal/tool/slow"
	"weft/internal/wire"
)

// maxCommunicators bounds the communicators of a process that have series. Those with the most calls do.
const maxCommunicators = 8

// Collector takes fresh snapshots for each scrape.
type Collector struct {
	Gather func() ([]monitor.Snapshot, error)
	// ByPeer keeps each peer's bytes, failovers and waits apart.
	ByPeer bool
}

// Describe implements prometheus.Collector. A collector need not say beforehand what it has.
func (Collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	snapshots, err := c.Gather()
	if err != nil {
		out <- prometheus.NewInvalidMetric(up.desc(false), err)
		return
	}
	all, report := samples{map[series]float64{}, c.ByPeer}, slow.Find(snapshots)
	for i := range snapshots {
		all.addSnapshot(&snapshots[i], report)
	}
	for s, value := range all.values {
		desc := s.desc(c.ByPeer)
		sample, err := prometheus.NewConstMetric(desc, s.kind, value, strings.Split(s.values, separator)...)
		if err != nil {
			sample = prometheus.NewInvalidMetric(desc, err)
		}
		out <- sample
	}
}

// separator is in no label, since a clean snapshot holds only printable text.
const separator = "\x00"

type series struct {
	*metric
	values string // of the labels
}

// samples merges what has equal labels. A repeated series would fail the whole scrape.
type samples struct {
	values map[series]float64
	byPeer bool
}

func (all samples) add(m *metric, labels []string, value float64) {
	s := series{m, strings.Join(labels, separator)}
	if known, found := all.values[s]; found {
		value = m.merge(known, value)
	}
	all.values[s] = value
}

func (all samples) addSnapshot(s *monitor.Snapshot, report slow.Report) {
	self := selfOf(s)
	all.add(up, self, oneIf(s.State == monitor.Running))
	if s.State != monitor.Running {
		all.add(stopped, self, oneIf(s.State == monitor.Stopped))
		return
	}
	all.add(comms, self, float64(s.Comms))
	all.add(stalls, self, float64(s.Stalls))
	all.add(failures, self, float64(s.Errors))
	all.add(verdicts, self, float64(len(s.Verdicts)))
	for _, v := range s.Verdicts {
		all.add(heldUp, selfOf(s, string(v.Cause), v.Process.Host, v.Process.Rank), float64(v.Waiting))
	}
	all.addPeers(s)
	all.addRails(s, report)
	if len(s.Communicators) > 0 {
		all.addCalls(s, report)
	}
}

func (all samples) addPeers(s *monitor.Snapshot) {
	labelsWith := func(value string, peer wire.Process) []string {
		if all.byPeer {
			return append(selfOf(s, value), labelsOf(peer)...)
		}
		return selfOf(s, value)
	}
	for _, flow := range s.Flows {
		labels := labelsWith(flow.Rail, flow.Peer)
		all.add(sent, labels, float64(flow.Sent))
		all.add(received, labels, float64(flow.Received))
		all.add(failovers, labels, float64(flow.Failovers))
	}
	for _, wait := range s.Waits {
		labels := labelsWith(string(wait.Need), wait.Peer)
		all.add(waiting, labels, float64(wait.Count))
		all.add(oldest, labels, wait.Seconds)
	}
}

func (all samples) addRails(s *monitor.Snapshot, report slow.Report) {
	for _, rail := range s.Rails {
		labels := selfOf(s, rail.Name)
		all.add(routes, labels, float64(len(rail.FailedRoutes)))
		all.add(slowRoutes, labels, float64(len(rail.SlowRoutes)))
		if rail.Watched {
			all.add(linkUp, labels, oneIf(!rail.LinkDown))
		}
		// The counters of a rail that has carried nothing were not read.
		if !slices.ContainsFunc(s.Flows, func(f monitor.Flow) bool { return f.Rail == rail.Name }) {
			continue
		}
		nic, counts := []string{s.Process.Host, rail.Name}, rail.NIC.Total
		all.add(slowLink, nic, oneIf(report.Link.Health(slow.End{Host: s.Process.Host, Rail: rail.Name}) != ""))
		all.add(nicErrors, nic, float64(counts.TotalErrors()))
		if counts.Packets+counts.Retransmits > 0 {
			all.add(nicPackets, nic, float64(counts.Packets))
			all.add(nicRepeats, nic, float64(counts.Retransmits))
		}
	}
	for _, link := range s.Links {
		direction, total := "out", link.Total
		if link.Inbound {
			direction = "in"
		}
		if total.Busy > 0 {
			all.add(busy, selfOf(s, link.Rail, direction), total.Busy)
			all.add(delivered, selfOf(s, link.Rail, direction), float64(total.Bytes))
		}
		if total.Packets > 0 {
			all.add(tcpPackets, selfOf(s, link.Rail), float64(total.Packets))
			all.add(tcpRepeats, selfOf(s, link.Rail), float64(total.Retransmits))
		}
	}
}

func (all samples) addCalls(s *monitor.Snapshot, report slow.Report) {
	open := slices.DeleteFunc(slices.Clone(s.Communicators), func(c monitor.Communicator) bool { return c.Closed })
	all.add(communicators, selfOf(s), float64(len(open)))
	all.add(slowRank, selfOf(s), oneIf(report.Rank != nil && report.Rank.Process == s.Process))
	if call, communicator := s.LastCall(); communicator != "" {
		all.add(quiet, selfOf(s), call.Age)
	}
	slices.SortStableFunc(open, func(a, b monitor.Communicator) int { return cmp.Compare(b.Called, a.Called) })
	for _, c := range open[:min(len(open), maxCommunicators)] {
		labels := selfOf(s, c.ID)
		all.add(collectives, labels, float64(c.Called))
		all.add(timed, labels, float64(c.Sampled))
		all.add(timedSeconds, labels, c.SampledSeconds)
		for _, l := range report.Ranks {
			if l.Process == s.Process && l.Communicator == c.ID {
				all.add(late, labels, l.Late)
				all.add(awaited, labels, l.Awaited)
			}
		}
	}
}

func selfOf(s *monitor.Snapshot, more ...string) []string {
	return slices.Concat(labelsOf(s.Process), []string{s.Process.ID}, more)
}

func labelsOf(p wire.Process) []string { return []string{p.Host, strconv.Itoa(p.PID), p.Rank} }

func oneIf(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
