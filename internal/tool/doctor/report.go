package doctor

import (
	"fmt"
	"strings"

	"weft/internal/host/topo"
	"weft/internal/log"
	"weft/internal/tool/finding"
)

// Report is the outcome of Check.
type Report struct {
	Host    string `json:"host"`
	Release string `json:"weft_version,omitzero"`
	// Overview says what will be used and why, by topic.
	Overview map[Topic][]string `json:"overview"`
	Rails    []Rail             `json:"rails,omitzero"`
	Pairs    []Pair             `json:"gpudirect,omitzero"`
	Findings finding.List       `json:"findings"`
}

// Topic is a heading of the overview.
type Topic string

const (
	topicNetwork    Topic = "network"
	topicWeft       Topic = "weft"
	topicProfiler   Topic = "profiler"
	topicLibraries  Topic = "libraries"
	topicBootstrap  Topic = "bootstrap"
	topicInterfaces Topic = "interfaces"
	topicPorts      Topic = "RDMA ports"
	topicGPUDirect  Topic = "GPUDirect"
	topicFailover   Topic = "failover"
	topicTopology   Topic = "topology"
	topicPCI        Topic = "PCI"
	topicLimits     Topic = "limits"
	topicSettings   Topic = "settings"
	topicPresets    Topic = "set by weft"
)

var topics = []Topic{
	topicNetwork, topicWeft, topicProfiler, topicLibraries, topicBootstrap, topicInterfaces, topicPorts,
	topicGPUDirect, topicFailover, topicTopology, topicPCI, topicLimits, topicSettings, topicPresets,
}

// Rail is an interface or an RDMA port that weft has chosen.
type Rail struct {
	Name      string `json:"name"`
	RDMA      bool   `json:"rdma"`
	Address   string `json:"address"`
	MTU       int    `json:"mtu"` // the RDMA one for a port; 0 if unknown
	SpeedMbps int    `json:"speed_mbps"`
}

// Pair is the GPUDirect result for a GPU and a NIC.
type Pair struct {
	GPU      string        `json:"gpu"`
	NIC      string        `json:"nic"`
	Distance topo.Distance `json:"distance"`
	// Able says whether the NIC can reach GPU memory, and Used whether NCCL will let it at this distance.
	Able string `json:"able"`
	Used bool   `json:"used"`
}

func (r *Report) describe(topic Topic, format string, args ...any) {
	if r.Overview == nil {
		r.Overview = map[Topic][]string{}
	}
	r.Overview[topic] = append(r.Overview[topic], fmt.Sprintf(format, args...))
}

// Text lays out the overview and then the findings.
func (r Report) Text(colour bool) string {
	var out strings.Builder
	fmt.Fprintf(&out, "weft doctor on %s\n\n", log.Printable(r.Host))
	for _, topic := range topics {
		out.WriteString(finding.Labelled(fmt.Sprintf("%-12s", topic), r.Overview[topic]...))
	}
	return out.String() + r.Findings.Text(colour)
}

func speed(mbps int) string {
	if mbps <= 0 {
		return "speed unknown"
	}
	return fmt.Sprintf("%g Gb/s", float64(mbps)/1000)
}
