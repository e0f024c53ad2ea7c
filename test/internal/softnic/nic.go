package softnic

// #include "fabric.h"
import "C"

import (
	"fmt"
	"math"
	"os"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

// NIC is an RDMA device.
type NIC struct {
	Name    string
	Profile Profile
	Ports   []*Port

	host   *Host
	shared *C.struct_nic
}

// Knobs say how a NIC behaves. They may change at any time.
type Knobs struct {
	// A request arrives after Latency and a random part of Jitter, so pairs overtake each other.
	// With neither, it is carried out within the call that posts it.
	Latency, Jitter time.Duration
	// BytesPerSecond limits what each port sends, unless it is zero.
	BytesPerSecond int
	// CommandTime is what the firmware takes to make, change, query or destroy anything.
	CommandTime time.Duration
	// ResolveTime is what RoCE's address resolution takes. At ResolveTimeout it fails.
	ResolveTime, ResolveTimeout time.Duration
	// StopTime is how long a pair that fails holds on to a shared receive, as in the midst of a message.
	StopTime time.Duration
	// CopyLimit, unless zero, is for benchmarks: nothing is reordered, and longer payloads are not copied.
	CopyLimit int
	// ECEOptions are what a new pair offers, if the profile has ECE.
	ECEOptions uint32
	// AdaptiveRouting lets the packets of plain writes from this NIC land out of order.
	AdaptiveRouting bool
	// BlocksGPU lets GPU memory be registered but not reached, as PCI ACS can.
	BlocksGPU bool
	// RepeatsWrites gives each completion of a write twice, at this NIC's end.
	RepeatsWrites bool
}

// TakeNoTime is the change of knobs for a benchmark. Payloads of up to 4 KiB are still copied.
func TakeNoTime(k *Knobs) { k.Latency, k.Jitter, k.CopyLimit = 0, 0, 4<<10 }

func (h *Host) addNIC(pciSwitch int, spec NICSpec, peerMemory bool) *NIC {
	f, profile := h.fabric, spec.Profile
	require.Less(f.t, f.nics, C.MAX_NICS)
	n := &NIC{Name: fmt.Sprint(profile.DevicePrefix, len(h.NICs)), Profile: profile, host: h, shared: &f.shared.nics[f.nics]}
	f.nics++
	if len(spec.Ports) == 0 {
		spec.Ports = []PortSpec{{}}
	}
	for _, port := range spec.Ports {
		n.Ports = append(n.Ports, n.addPort(port))
	}
	if f.joined {
		return n
	}
	defer f.lock()()
	s := n.shared
	for i, letter := range []byte(n.Name) {
		s.name[i] = C.char(letter)
	}
	s.fabric, s.host, s.pci_switch, s.port_count = f.shared, C.int(h.index), C.int(pciSwitch), C.int(len(n.Ports))
	s.vendor, s.part, s.guid = C.uint32_t(profile.Vendor), C.uint32_t(profile.Part), C.uint64_t(0xb8cef60300000000+uint64(f.nics))
	s.has_peer_memory, s.gbps = C.bool(peerMemory), C.int(profile.Gbps)
	*as[Limits](&s.limits) = profile.Limits
	*as[Knobs](&s.knobs) = Knobs{Latency: 3 * time.Microsecond, ResolveTimeout: time.Second, ECEOptions: 0b11, AdaptiveRouting: profile.InfiniBand}
	f.shared.nic_count++
	return n
}

func (n *NIC) guid() uint64 { return uint64(n.shared.guid) }

func (n *NIC) lock() (unlock func()) { return n.host.fabric.lock() }

// Set changes the NIC's knobs.
func (n *NIC) Set(change func(*Knobs)) {
	defer n.lock()()
	change(as[Knobs](&n.shared.knobs))
}

// Hurry ends the wait of all requests that Latency holds up.
func (n *NIC) Hurry() {
	defer n.lock()()
	C.nic_hurry(n.shared)
}

// Command is a kind of call that a NIC can refuse.
type Command int

// The commands. A refused ReadEvent loses the event.
const (
	OpenDevice         Command = C.OPEN_DEVICE
	QueryDevice        Command = C.QUERY_DEVICE
	QueryPort          Command = C.QUERY_PORT
	ReadEvent          Command = C.READ_EVENT
	MakeDomain         Command = C.MAKE_DOMAIN
	MakeQueue          Command = C.MAKE_QUEUE
	MakeSharedReceives Command = C.MAKE_SHARED_RECEIVES
	MakePair           Command = C.MAKE_PAIR
	ToInit             Command = C.TO_INIT
	ToRTR              Command = C.TO_RTR
	ToRTS              Command = C.TO_RTS
	ToError            Command = C.TO_ERROR
	DestroyPair        Command = C.DESTROY_PAIR
	DestroyOther       Command = C.DESTROY_OTHER
	SetECE             Command = C.SET_ECE
	RegisterHost       Command = C.REGISTER_HOST
	RegisterGPU        Command = C.REGISTER_GPU // by address
	RegisterDMABuf     Command = C.REGISTER_DMA_BUF
	RegisterRelaxed    Command = C.REGISTER_RELAXED
	Deregister         Command = C.DEREGISTER
)

// Refuse makes a command fail, until Allow.
func (n *NIC) Refuse(command Command, errno unix.Errno) { n.RefuseNext(math.MaxInt, command, errno) }

// Allow ends a refusal.
func (n *NIC) Allow(command Command) { n.RefuseNext(0, command, 0) }

// RefuseNext makes a command fail so many times.
func (n *NIC) RefuseNext(times int, command Command, errno unix.Errno) {
	defer n.lock()()
	n.shared.refusals[command] = C.struct_refusal{C.int64_t(errno), C.int64_t(times)}
}

// Hold keeps every call of a command in the firmware, until release.
func (n *NIC) Hold(command Command) (release func()) {
	set := func(holds bool) {
		defer n.lock()()
		n.shared.holds[command] = C.bool(holds)
	}
	set(true)
	return func() { set(false) }
}

// Held counts the calls that wait for a release.
func (n *NIC) Held() int {
	defer n.lock()()
	return int(n.shared.held)
}

// Calls counts those of a command, refused ones too.
func (n *NIC) Calls(command Command) int {
	defer n.lock()()
	return int(n.shared.calls[command])
}

// Event is an asynchronous event.
type Event uint32

// The events of a port, of a device, and of a pair.
const (
	PortActive       Event = C.IBV_EVENT_PORT_ACTIVE
	PortError        Event = C.IBV_EVENT_PORT_ERR
	LIDChange        Event = C.IBV_EVENT_LID_CHANGE
	PKeyChange       Event = C.IBV_EVENT_PKEY_CHANGE
	GIDChange        Event = C.IBV_EVENT_GID_CHANGE
	SMChange         Event = C.IBV_EVENT_SM_CHANGE
	ClientReregister Event = C.IBV_EVENT_CLIENT_REREGISTER
	DeviceFatal      Event = C.IBV_EVENT_DEVICE_FATAL
	PairFatal        Event = C.IBV_EVENT_QP_FATAL
	PairBadRequest   Event = C.IBV_EVENT_QP_REQ_ERR
	PairBadAccess    Event = C.IBV_EVENT_QP_ACCESS_ERR
)

// FailPair puts a pair in the error state, with one of a pair's events.
func (n *NIC) FailPair(number PairNumber, event Event) {
	defer n.lock()()
	require.True(n.host.fabric.t, bool(C.nic_fail_pair(n.shared, C.uint32_t(number), uint32(event))), "%s has no pair %d", n.Name, number)
}

// BreakQueues makes every completion queue fail as in an overrun. New ones work.
func (n *NIC) BreakQueues() {
	defer n.lock()()
	C.nic_break_queues(n.shared)
}

// Unpolled counts the completions that wait in the NIC's queues.
func (n *NIC) Unpolled() int {
	defer n.lock()()
	return int(C.nic_unpolled(n.shared))
}

// Completions says what a reset does to them.
type Completions bool

// Either the work of every pair is flushed, or nothing more is polled, not even what had completed.
const (
	FlushCompletions Completions = false
	LoseCompletions  Completions = true
)

// Reset is a fatal error of the firmware. Each open context gets DeviceFatal, and from then on answers EIO, or the
// profile's ResetErrno to a destroy. The device is gone from sysfs and from the library's list until Return.
func (n *NIC) Reset(completions Completions) {
	require.NoError(n.host.fabric.t, os.Rename(n.host.path(n.dir()), n.host.path(n.Name)))
	defer n.lock()()
	n.shared.absent = true
	C.nic_reset(n.shared, C.bool(completions))
}

// Return ends a reset. The device can be opened anew.
func (n *NIC) Return() {
	defer n.lock()()
	require.NoError(n.host.fabric.t, os.Rename(n.host.path(n.Name), n.host.path(n.dir())))
	n.shared.absent = false
}
