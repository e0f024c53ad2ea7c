package harness

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
)

// Join cables two hosts together. Each end is called name, and gets its address,
// written as 10.0.0.1/24, unless that is empty. The hosts' interfaces are in
// kernel order as they were joined.
func (h *Host) Join(other *Host, name, address, otherAddress string) {
	h.t.Helper()
	h.Run("ip", "link", "add", "name", name, "type", "veth", "peer", "name", name, "netns", other.holder)
	h.configure(name, address)
	other.configure(name, otherAddress)
	h.awaitCarrier(name)
	other.awaitCarrier(name)
}

// Switch is a bridge, in a namespace of its own.
type Switch struct{ host *Host }

// NewSwitch makes a switch for this host and its neighbours.
func (h *Host) NewSwitch() Switch {
	h.t.Helper()
	s := Switch{h.Neighbour("switch")}
	s.host.Run("ip", "link", "add", "name", "switch", "up", "type", "bridge")
	return s
}

// Plug gives a host an interface on the switch.
func (s Switch) Plug(h *Host, name, address string) {
	h.t.Helper()
	port := h.Name + "-" + name
	h.Run("ip", "link", "add", "name", name, "type", "veth", "peer", "name", port, "netns", s.host.holder)
	s.host.Run("ip", "link", "set", port, "master", "switch", "up")
	h.configure(name, address)
	h.awaitCarrier(name)
	s.host.awaitCarrier(port)
}

func (h *Host) configure(name, address string) {
	h.t.Helper()
	h.Interfaces = append(h.Interfaces, name)
	// An automatic IPv6 address would turn up a second or two into the test.
	h.Run("ip", "link", "set", name, "addrgenmode", "none")
	if strings.Contains(address, ":") {
		h.Run("ip", "address", "add", address, "dev", name, "nodad")
	} else if address != "" {
		h.Run("ip", "address", "add", address, "dev", name)
	}
	h.Run("ip", "link", "set", name, "up")
}

// awaitCarrier waits out the kernel's batching of link events.
func (h *Host) awaitCarrier(name string) {
	h.t.Helper()
	Await(h.t, 5*time.Second, name+" of "+h.Name+" to come up", func() bool {
		return strings.Contains(h.Run("ip", "link", "show", name), "state UP")
	})
}

// Shape limits the rate at which an interface sends, such as "100mbit". Up to limit bytes queue behind it, such as "4m".
func (h *Host) Shape(name, rate, limit string) {
	h.t.Helper()
	h.Run("tc", "qdisc", "replace", "dev", name, "root", "tbf", "rate", rate, "burst", "128k", "limit", limit)
}

// Drop makes the host's firewall discard the incoming packets that an nftables
// expression matches.
func (h *Host) Drop(match string) {
	h.t.Helper()
	h.Run("nft", "add table inet firewall; "+
		"add chain inet firewall input { type filter hook input priority 0; }; "+
		"add rule inet firewall input "+match+" drop")
}

// Count returns a function that tells the bytes of the incoming packets that an nftables expression
// has matched. A host has one such counter.
func (h *Host) Count(match string) (bytes func() int) {
	h.t.Helper()
	h.Run("nft", "create table inet counted; "+
		"add chain inet counted input { type filter hook input priority 0; }; "+
		"add rule inet counted input "+match+" counter")
	return func() int {
		h.t.Helper()
		counter := regexp.MustCompile(`bytes (\d+)`).FindStringSubmatch(h.Run("nft", "list table inet counted"))
		require.NotNil(h.t, counter)
		count, err := strconv.Atoi(counter[1])
		require.NoError(h.t, err)
		return count
	}
}

// Sysctl sets one of the host's kernel parameters, named as in /proc/sys.
func (h *Host) Sysctl(name string, value int) {
	h.t.Helper()
	h.Run("sh", "-c", fmt.Sprintf("echo %d >/proc/sys/%s", value, name))
}
