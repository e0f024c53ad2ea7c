package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

// metric is one family of series.
type metric struct {
	kind       prometheus.ValueType
	name, help string
	labels     []string
	// merge joins two values that have equal labels.
	merge func(a, b float64) float64
	// ofPeer says that it also has a peer's labels, if those are asked for.
	ofPeer bool
}

var (
	processLabels = []string{"host", "pid", "rank", "id"}
	peerLabels    = []string{"peer_host", "peer_pid", "peer_rank"}
)

const counter, gauge = prometheus.CounterValue, prometheus.GaugeValue

func sum(a, b float64) float64   { return a + b }
func least(a, b float64) float64 { return min(a, b) }
func most(a, b float64) float64  { return max(a, b) }

func ofProcess(kind prometheus.ValueType, merge func(a, b float64) float64, name, help string, labels ...string) *metric {
	return &metric{kind: kind, name: name, help: help, labels: slices.Concat(processLabels, labels), merge: merge}
}

func ofPeer(kind prometheus.ValueType, merge func(a, b float64) float64, name, help, label string) *metric {
	m := ofProcess(kind, merge, name, help, label)
	m.ofPeer = true
	return m
}

// ofNIC is for what all processes of a host see alike.
func ofNIC(kind prometheus.ValueType, name, help string) *metric {
	return &metric{kind: kind, name: name, help: help, labels: []string{"host", "rail"}, merge: most}
}

func (m *metric) desc(byPeer bool) *prometheus.Desc {
	labels := m.labels
	if m.ofPeer && byPeer {
		labels = slices.Concat(labels, peerLabels)
	}
	return prometheus.NewDesc("weft_"+m.name, m.help, labels, nil)
}

var (
	up       = ofProcess(gauge, least, "up", "Whether the process gave its snapshot.")
	stopped  = ofProcess(gauge, most, "stopped", "Whether a signal or a debugger has stopped a process that gave no snapshot.")
	comms    = ofProcess(gauge, sum, "comms", "Open connections.")
	stalls   = ofProcess(counter, sum, "stalls_total", "Transfers that stood still for NCCL_WEFT_STALL_TIMEOUT.")
	failures = ofProcess(counter, sum, "errors_total", "Distinct errors reported to NCCL.")
	verdicts = ofProcess(gauge, sum, "open_verdicts", "Waits that this process has reported for its job, and that have not ended.")
	heldUp   = ofProcess(gauge, most, "held_up_ranks", "Ranks that are in such a wait, by its cause and the rank that they wait for.", "cause", "awaited_host", "awaited_rank")

	sent      = ofPeer(counter, sum, "sent_bytes_total", "Payload sent.", "rail")
	received  = ofPeer(counter, sum, "received_bytes_total", "Payload received.", "rail")
	failovers = ofPeer(counter, sum, "failovers_total", "Times that a sending connection lost a working path.", "rail")
	waiting   = ofPeer(gauge, sum, "waiting_requests", "Outstanding requests, by what they need of the peer.", "needs")
	oldest    = ofPeer(gauge, most, "oldest_wait_seconds", "Age of the oldest of those requests.", "needs")

	linkUp     = ofProcess(gauge, least, "rail_link_up", "Whether the rail has its link. Absent with failover off.", "rail")
	routes     = ofProcess(gauge, most, "rail_failed_routes", "Peers' rails that this rail has failed to reach.", "rail")
	slowRoutes = ofProcess(gauge, most, "rail_slow_routes", "Peers' rails that this rail reaches much more slowly than the device's other rails do.", "rail")
	busy       = ofProcess(counter, sum, "rail_delivery_seconds_total", "Time in which large messages were in delivery, summed over the rail's links.", "rail", "direction")
	delivered  = ofProcess(counter, sum, "rail_delivered_bytes_total", "Payload delivered in that time.", "rail", "direction")
	tcpPackets = ofProcess(counter, sum, "rail_tcp_packets_total", "Packets sent by the rail's TCP sockets.", "rail")
	tcpRepeats = ofProcess(counter, sum, "rail_tcp_retransmits_total", "Those of them that were retransmits.", "rail")

	nicErrors  = ofNIC(counter, "nic_errors_total", "Sum of the NIC's error counters.")
	nicPackets = ofNIC(counter, "nic_rdma_packets_total", "Packets sent by the RDMA port.")
	nicRepeats = ofNIC(counter, "nic_rdma_retransmits_total", "Times that the RDMA port sent again.")
	slowLink   = ofNIC(gauge, "slow_link", "Whether the rail's link stands out as slow or lossy among those of this host.")

	communicators = ofProcess(gauge, sum, "communicators", "NCCL's open communicators.")
	quiet         = ofProcess(gauge, least, "quiet_seconds", "Time since the last call to NCCL.")
	slowRank      = ofProcess(gauge, most, "slow_rank", "Whether the rank stands out as late among those of this host.")
	collectives   = ofProcess(counter, sum, "collectives_total", "Collectives called.", "communicator")
	timed         = ofProcess(counter, sum, "timed_collectives_total", "Collectives timed on the GPU. All ranks time the same ones.", "communicator")
	timedSeconds  = ofProcess(counter, sum, "timed_collective_seconds_total", "Their time. The rank that comes last has the least.", "communicator")
	late          = ofProcess(gauge, most, "late_seconds", "Recent mean time by which the rank comes after the first of this host's ranks.", "communicator")
	awaited       = ofProcess(gauge, most, "awaited_seconds", "Recent mean time for which this host's other ranks wait for it alone.", "communicator")
)
