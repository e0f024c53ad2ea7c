// Package counters reads a NIC's counts of errors and retransmits from sysfs. They are the
// whole host's, since the driver was loaded, so only the difference of two readings means much.
package counters

import (
	"net"
	"slices"
	"strconv"
	"strings"

	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
)

const netClass, rdmaClass = "/sys/class/net/", "/sys/class/infiniband/"

var (
	// rx_dropped is left out, as it also counts frames of protocols that the host does not speak.
	interfaceErrors = []string{"statistics/rx_errors", "statistics/tx_errors", "statistics/rx_missed_errors", "carrier_down_count"}

	portErrors = []string{
		"counters/symbol_error", "counters/port_rcv_errors", "counters/port_xmit_discards", "counters/link_error_recovery",
		"counters/link_downed", "counters/local_link_integrity_errors", "counters/excessive_buffer_overrun_errors",
		"hw_counters/rx_icrc_encapsulated", "hw_counters/rx_roce_errors", "hw_counters/rx_roce_discards", "hw_counters/rx_drops",
	}
	// A driver has a few of these. Most count the times that a sender went back, and not the packets.
	portRetransmits = []string{
		"hw_counters/packet_seq_err", "hw_counters/local_ack_timeout_err", "hw_counters/roce_adp_retrans", // mlx5, bnxt_re
		"hw_counters/seq_err_naks_rcvd", "hw_counters/to_retransmits", // older bnxt_re
		"hw_counters/req_rx_pkt_seq_err", "hw_counters/tx_rdma_ack_timeout", // ionic
		"hw_counters/RetransSegs",         // irdma
		"hw_counters/retrans_pkts",        // efa
		"hw_counters/completer_retry_err", // rxe
	}
	// The first of these that is not zero counts.
	portPackets = []string{"counters/port_xmit_packets", "hw_counters/tx_pkts", "hw_counters/tx_rdma_ucast_pkts", "hw_counters/sent_pkts"}
)

// NIC says where a rail's counters are. The zero value has none.
type NIC struct {
	root              sysroot.Root
	ports, interfaces []string // directories
}

// Find takes a rail's name: an interface, an RDMA device with or without :PORT, or one of
// libfabric's domains. A RoCE port includes its interface.
func Find(root sysroot.Root, rail string) NIC {
	nic := NIC{root: root}
	name, number, _ := strings.Cut(strings.TrimSuffix(rail, "-rdm"), ":")
	interfaces := root.List("/sys/class/cxi/" + name + "/device/net")
	for _, port := range root.List(rdmaClass + name + "/ports") {
		if index, err := strconv.Atoi(port); err == nil && (number == "" || number == port) {
			nic.ports = append(nic.ports, rdmaClass+name+"/ports/"+port)
			interfaces = append(interfaces, rdma.ReadPort(root, name, index).Netdev)
		}
	}
	if len(interfaces) == 0 {
		interfaces = []string{name}
	}
	for _, name := range slices.Compact(interfaces) {
		if name != "" && showsOwn(root, name) {
			nic.interfaces = append(nic.interfaces, netClass+name)
		}
	}
	return nic
}

// showsOwn is false where /sys shows another network namespace's interface of that name.
func showsOwn(root sysroot.Root, name string) bool {
	if root != sysroot.Live {
		return true
	}
	own, err := net.InterfaceByName(name)
	return err == nil && own.HardwareAddr.String() == root.Text(netClass+name+"/address")
}

// Counts is one reading, or the difference of two.
type Counts struct {
	// Errors has those that are not zero, by the kernel's names.
	Errors map[string]uint64 `json:"errors,omitempty"`
	// Packets were sent by an RDMA port, and Retransmits is how often it sent again. An interface has neither.
	Packets     uint64 `json:"packets,omitempty"`
	Retransmits uint64 `json:"retransmits,omitempty"`
}

// Read may wait for the NIC's firmware.
func (n NIC) Read() (c Counts) {
	read := func(dir, file string) uint64 {
		count, _ := strconv.ParseUint(n.root.Text(dir+"/"+file), 10, 64) // zero if the driver lacks it
		return count
	}
	addErrors := func(dir string, files []string) {
		for _, file := range files {
			c.addErrors(file[strings.LastIndexByte(file, '/')+1:], read(dir, file))
		}
	}
	for _, dir := range n.interfaces {
		addErrors(dir, interfaceErrors)
	}
	for _, dir := range n.ports {
		addErrors(dir, portErrors)
		for _, file := range portRetransmits {
			c.Retransmits += read(dir, file)
		}
		for _, file := range portPackets {
			if packets := read(dir, file); packets > 0 {
				c.Packets += packets
				break
			}
		}
	}
	return c
}

func (c *Counts) addErrors(name string, count uint64) {
	if count == 0 {
		return
	}
	if c.Errors == nil {
		c.Errors = map[string]uint64{}
	}
	c.Errors[name] += count
}

// Since returns what was added after an earlier reading. A counter that was cleared meanwhile adds nothing.
func (c Counts) Since(earlier Counts) Counts {
	added := func(now, then uint64) uint64 { return now - min(then, now) }
	since := Counts{Packets: added(c.Packets, earlier.Packets), Retransmits: added(c.Retransmits, earlier.Retransmits)}
	for name, count := range c.Errors {
		since.addErrors(name, added(count, earlier.Errors[name]))
	}
	return since
}

// TotalErrors sums the errors of all kinds.
func (c Counts) TotalErrors() (total uint64) {
	for _, count := range c.Errors {
		total += count
	}
	return total
}
