package config

import (
	"fmt"
	"time"
)

// The variables that weft reads.
const (
	EnvBackend        = "NCCL_WEFT_BACKEND"
	EnvPortRange      = "NCCL_WEFT_PORT_RANGE"
	EnvWorkers        = "NCCL_WEFT_WORKERS"
	EnvConnectTimeout = "NCCL_WEFT_CONNECT_TIMEOUT"
	EnvFailover       = "NCCL_WEFT_FAILOVER"
	EnvOutageTimeout  = "NCCL_WEFT_OUTAGE_TIMEOUT"
	EnvStallTimeout   = "NCCL_WEFT_STALL_TIMEOUT"
	EnvEventDir       = "NCCL_WEFT_EVENT_DIR"
	EnvStderr         = "NCCL_WEFT_STDERR"
	EnvGDR            = "NCCL_WEFT_GDR"
	EnvOFIEndpoint    = "NCCL_WEFT_OFI_ENDPOINT"
	EnvOFITransfer    = "NCCL_WEFT_OFI_TRANSFER"
	EnvInterfaces     = "NCCL_SOCKET_IFNAME"
	EnvFamily         = "NCCL_SOCKET_FAMILY"
	EnvCommID         = "NCCL_COMM_ID"
	EnvProvider       = "FI_PROVIDER"
	EnvProto          = "NCCL_PROTO"
	EnvNet            = "NCCL_NET"
)

// Setting is the one declaration of a variable. Parsing, `weft env` and the
// manual all come from it.
type Setting struct {
	Name    string
	Type    string
	Accepts string
	Default string
	Help    string
	// VerbsOnly says that a malformed value stops only the ib back end.
	VerbsOnly bool
	store     storeFunc
	meaning   func(IB) string // what a coded value comes to
}

// storeFunc parses a value that is not blank and, if it is good, stores it.
type storeFunc func(s *Settings, raw string) (stored, error)

type stored struct {
	spelling string // the clean way to write the value; empty if that is to unset it
	mismatch string // why another reader of the variable would take it differently
	caution  string // why the value may not do what the user hopes
}

// Declared lists every setting, weft's own first.
func Declared() []Setting {
	return append([]Setting{
		{
			Name: EnvBackend, Type: "choice", Default: "auto", store: storeBackend,
			Accepts: "auto, ofi or ib",
			Help:    "The back end that moves the data: ofi is libfabric, ib is ibverbs.",
		},
		railsSetting,
		{
			Name: EnvPortRange, Type: "port range", Default: "any", store: storePorts,
			Accepts: "a range within 1-65535 such as 50000-50100, or any",
			Help: "The ports of every TCP listener, for firewalls. " +
				"Each process needs one port for control and one for each tcp interface it uses.",
		},
		{
			Name: EnvWorkers, Type: "number", Default: "auto", store: storeWorkers,
			Accepts: fmt.Sprintf("auto, or a number from 0 to %d", MaxWorkers),
			Help: "Threads that send and receive on tcp, and spin for 2 ms after each message. " +
				"With auto, their number follows the cores that this rank may use.",
		},
		{
			Name: EnvConnectTimeout, Type: "duration", Default: defaultConnectTimeout.String(),
			store:   duration(func(s *Settings) *time.Duration { return &s.ConnectTimeout }),
			Accepts: durationSyntax,
			Help:    "How long to try to reach a peer before reporting it unreachable.",
		},
		{
			Name: EnvFailover, Type: "switch", Default: "1", store: onUnlessOff(func(s *Settings) *bool { return &s.Failover }),
			Accepts: "1 or 0",
			Help:    "Whether a connection whose path fails moves to another, or waits for it to return. With 0 it fails.",
		},
		{
			Name: EnvOutageTimeout, Type: "duration", Default: defaultOutageTimeout.String(),
			store:   duration(func(s *Settings) *time.Duration { return &s.OutageTimeout }),
			Accepts: durationSyntax,
			Help:    "How long to ride out the loss of every path to a peer before both ends get an error.",
		},
		{
			Name: EnvStallTimeout, Type: "duration", Default: defaultStallTimeout.String(),
			store:   duration(func(s *Settings) *time.Duration { return &s.StallTimeout }),
			Accepts: durationSyntax,
			Help:    "How long a transfer that both ends have posted may stand still before both warn of it.",
		},
		{
			Name: EnvEventDir, Type: "path", Default: "unset", store: storeEventDir,
			Accepts: "a directory, which is made if it is missing",
			Help:    "Where each process records its stalls, failovers, errors and other warnings, as JSON lines.",
		},
		{
			Name: EnvStderr, Type: "switch", Default: "1", store: onUnlessOff(func(s *Settings) *bool { return &s.Stderr }),
			Accepts: "1 or 0",
			Help:    "Whether failovers, fallbacks, refusals and errors go to standard error while NCCL_DEBUG hides warnings.",
		},
		{
			Name: EnvGDR, Type: "choice", Default: "auto", store: storeGDR,
			Accepts: "auto, on or off",
			Help:    "Whether RDMA devices take GPU memory (GPUDirect). With auto, weft detects it for each NIC.",
		},
		{
			Name: EnvOFIEndpoint, Type: "choice", Default: "auto", store: storeOFIEndpoint,
			Accepts: "auto, msg or rdm",
			Help: "The kind of libfabric endpoint: msg is one for each connection, rdm is one that all share. " +
				"tcp takes only msg, and every other provider only rdm.",
		},
		{
			Name: EnvOFITransfer, Type: "choice", Default: "auto", store: storeOFITransfer,
			Accepts: "auto, write or tagged",
			Help:    "How a shared libfabric endpoint carries large messages. With auto, as suits the provider. ofi_rxm takes only write.",
		},
		{
			Name: EnvInterfaces, Type: "name list", Default: "auto", store: storeInterfaces,
			Accepts: "name prefixes such as eth0,eth1; a leading ^ excludes them, a leading = makes them exact",
			Help:    "The interfaces for tcp traffic and the control channel. Each becomes one rail.",
		},
		{
			Name: EnvFamily, Type: "choice", Default: "either", store: storeFamily,
			Accepts: "AF_INET or AF_INET6",
			Help:    "Use only IPv4 or only IPv6 addresses.",
		},
		{
			Name: EnvCommID, Type: "address", Default: "unset", store: storeCommID,
			Accepts: "host:port",
			Help:    "NCCL's bootstrap address. The automatic choice of interface prefers its subnet.",
		},
		{
			Name: EnvProvider, Type: "name list", Default: "auto", store: storeProvider,
			Accepts: "provider names such as tcp; a leading ^ excludes them",
			Help:    "The libfabric providers that weft may use.",
		},
		{
			Name: EnvProto, Type: "text", Default: "unset", store: storeProto,
			Accepts: "what NCCL accepts",
			Help: "NCCL's protocols. Where a transport cannot keep LL or LL128 safe, as tcp cannot LL128, " +
				"weft takes them out of the value, or refuses network connections. All ranks must agree.",
		},
		{
			Name: EnvNet, Type: "text", Default: "unset", store: storeNet,
			Accepts: "a network name",
			Help:    "The network that NCCL must use. Set it to weft to make a fallback to another network an error.",
		},
	}, declaredIB()...)
}
