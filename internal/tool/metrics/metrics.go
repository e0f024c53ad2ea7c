// Package metrics gives snapshots in Prometheus's terms.
package metrics

import (
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"weft/internal/monitor"
	"weft/internal/wire"
)

type metric struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func define(kind prometheus.ValueType, name, help string, labels ...string) metric {
	return metric{prometheus.NewDesc("weft_"+name, help, slices.Concat([]string{"host", "pid", "rank", "id"}, labels), nil), kind}
}

const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue

var (
	up        = define(gauge, "up", "Whether the process gave its snapshot.")
	comms     = define(gauge, "comms", "Open connections.")
	stalls    = define(counter, "stalls_total", "Transfers that stood still for NCCL_WEFT_STALL_TIMEOUT.")
	failures  = define(counter, "errors_total", "Distinct errors reported to NCCL.")
	linkUp    = define(gauge, "rail_link_up", "Whether the rail has its link. Absent with failover off.", "rail")
	routes    = define(gauge, "rail_failed_routes", "Peers' rails that this rail has failed to reach.", "rail")
	slow      = define(gauge, "rail_slow_routes", "Peers' rails that this rail reaches much more slowly than the device's other rails do.", "rail")
	sent      = define(counter, "sent_bytes_total", "Payload sent.", "rail", "peer_host", "peer_pid", "peer_rank")
	received  = define(counter, "received_bytes_total", "Payload received.", "rail", "peer_host", "peer_pid", "peer_rank")
	failovers = define(counter, "failovers_total", "Times that a sending connection lost a working path.", "rail", "peer_host", "peer_pid", "peer_rank")
	waiting   = define(gauge, "waiting_requests", "Outstanding requests, by what they need of the peer.", "needs", "peer_host", "peer_pid", "peer_rank")
	oldest    = define(gauge, "oldest_wait_seconds", "Age of the oldest of those requests.", "needs", "peer_host", "peer_pid", "peer_rank")
)

// Collector takes fresh snapshots for each scrape.
type Collector func() ([]monitor.Snapshot, error)

// Describe implements prometheus.Collector.
func (Collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range []metric{up, comms, stalls, failures, linkUp, routes, slow, sent, received, failovers, waiting, oldest} {
		out <- m.desc
	}
}

// Collect implements prometheus.Collector.
func (c Collector) Collect(out chan<- prometheus.Metric) {
	snapshots, err := c()
	if err != nil {
		out <- prometheus.NewInvalidMetric(up.desc, err)
		return
	}
	all := samples{}
	for i := range snapshots {
		all.addSnapshot(&snapshots[i])
	}
	for s, value := range all {
		sample, err := prometheus.NewConstMetric(s.desc, s.kind, value, strings.Split(s.labels, separator)...)
		if err != nil {
			sample = prometheus.NewInvalidMetric(s.desc, err)
		}
		out <- sample
	}
}

// separator is in no label, since a clean snapshot holds only printable text.
const separator = "\x00"

type series struct {
	metric
	labels string
}

// samples merges what has equal labels, as two copies of the library in one
// process do. A repeated series would fail the whole scrape.
type samples map[series]float64

func (all samples) add(m metric, labels []string, value float64) {
	s := series{m, strings.Join(labels, separator)}
	switch known, found := all[s]; {
	case !found:
	case m == up || m == linkUp:
		value = min(known, value)
	case m == oldest || m == routes || m == slow:
		value = max(known, value)
	default:
		value += known
	}
	all[s] = value
}

func (all samples) addSnapshot(s *monitor.Snapshot) {
	self := append(labelsOf(s.Process), s.Process.ID)
	all.add(up, self, oneIf(s.State == monitor.Running))
	if s.State != monitor.Running {
		return
	}
	all.add(comms, self, float64(s.Comms))
	all.add(stalls, self, float64(s.Stalls))
	all.add(failures, self, float64(s.Errors))
	for _, rail := range s.Rails {
		labels := slices.Concat(self, []string{rail.Name})
		all.add(routes, labels, float64(len(rail.FailedRoutes)))
		all.add(slow, labels, float64(len(rail.SlowRoutes)))
		if rail.Watched {
			all.add(linkUp, labels, oneIf(!rail.LinkDown))
		}
	}
	for _, flow := range s.Flows {
		labels := slices.Concat(self, []string{flow.Rail}, labelsOf(flow.Peer))
		all.add(sent, labels, float64(flow.Sent))
		all.add(received, labels, float64(flow.Received))
		all.add(failovers, labels, float64(flow.Failovers))
	}
	for _, wait := range s.Waits {
		labels := slices.Concat(self, []string{string(wait.Need)}, labelsOf(wait.Peer))
		all.add(waiting, labels, float64(wait.Count))
		all.add(oldest, labels, wait.Seconds)
	}
}

func labelsOf(p wire.Process) []string { return []string{p.Host, strconv.Itoa(p.PID), p.Rank} }

func oneIf(is bool) float64 {
	if is {
		return 1
	}
	return 0
}
