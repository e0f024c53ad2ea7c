package config

import (
	"fmt"
	"time"

	"weft/internal/advice"
)

// The variables that weft reads.
const (
	EnvBackend        = "NCCL_WEFT_BACKEND"
	EnvPortRange      = "NCCL_WEFT_PORT_RANGE"
	EnvWorkers        = "NCCL_WEFT_WORKERS"
	EnvConnectTimeout = "NCCL_WEFT_CONNECT_TIMEOUT"
	EnvFailover       = "NCCL_WEFT_FAILOVER"
	EnvFastPath       = "NCCL_WEFT_FAST_PATH"
	EnvOutageTimeout  = "NCCL_WEFT_OUTAGE_TIMEOUT"
	EnvSilenceTimeout = "NCCL_WEFT_SILENCE_TIMEOUT"
	EnvStallTimeout   = "NCCL_WEFT_STALL_TIMEOUT"
	EnvTiming         = "NCCL_WEFT_GPU_TIMING"
	EnvEventDir       = "NCCL_WEFT_EVENT_DIR"
	EnvStderr         = "NCCL_WEFT_STDERR"
	EnvPresets        = "NCCL_WEFT_PRESETS"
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
	storeFrom func(Lookup) storeFunc // in place of store, for a value that names other variables
	meaning   func(IB) string        // what a coded value comes to
}

// storeFunc parses a value that is not blank and, if it is good, stores it.
type storeFunc func(s *Settings, raw string) (stored, error)

type stored struct {
	spelling string // the clean way to write the value; empty if that is to unset it
	mismatch string // why another reader of the variable would take it differently
	caution  string // why the value may not do what the user hopes
	// cure and kind go with a caution for which the clean spelling is not enough.
	cure advice.Cure
	kind advice.Kind
}

// Declared lists every setting, weft's own first.
func Declared() []Setting {
	return append([]Setting{
		{
			Name: EnvBackend, Type: "choice", Default: "auto", store: storeBackend,
			Accepts: "auto, tcp, ofi or ib",
			Help:    "What moves the data: tcp is the kernel's sockets, ofi is libfabric, and ib is ibverbs. With auto, weft chooses by the hardware.",
		},
		railsSetting,
		{
			Name: EnvPortRange, Type: "port range", Default: "any", store: storePorts,
			Accepts: "a range within 1-65535 such as 50000-50100, or any",
			Help: "The TCP ports that weft listens on. Set it if a firewall is in the way. " +
				"On each interface, a process needs one port for control messages, and over TCP a second for data.",
		},
		{
			Name: EnvWorkers, Type: "number", Default: "auto", store: storeWorkers,
			Accepts: fmt.Sprintf("auto, or a number from 0 to %d", MaxWorkers),
			Help: "The number of threads that send and receive over TCP. Each thread keeps a core busy while messages follow each other closely. " +
				"With auto, the number depends on the cores that this rank may use.",
		},
		{
			Name: EnvConnectTimeout, Type: "duration", Default: defaultConnectTimeout.String(),
			store:   duration(func(s *Settings) *time.Duration { return &s.ConnectTimeout }),
			Accepts: durationSyntax,
			Help:    "How long weft tries to connect to a peer before it reports the peer as unreachable.",
		},
		{
			Name: EnvFastPath, Type: "switch", Default: "1", store: onOrOff(func(s *Settings) *bool { return &s.IB.FastPath }),
			Accepts: "1 or 0",
			Help:    "With 0, every message on verbs takes the general path, which costs more CPU time. Ranks may differ.",
		},
		{
			Name: EnvFailover, Type: "switch", Default: "1", store: onOrOff(func(s *Settings) *bool { return &s.Failover }),
			Accepts: "1 or 0",
			Help:    "With 1, a connection whose path fails moves to another path, or waits for a path to work again. With 0, the connection fails.",
		},
		{
			Name: EnvOutageTimeout, Type: "duration", Default: defaultOutageTimeout.String(),
			store:   duration(func(s *Settings) *time.Duration { return &s.OutageTimeout }),
			Accepts: durationSyntax,
			Help:    "How long a connection waits when no path to its peer works. After that, both ends get an error.",
		},
		{
			Name: EnvSilenceTimeout, Type: "duration", Default: defaultSilenceTimeout.String(),
			store:   duration(func(s *Settings) *time.Duration { return &s.SilenceTimeout }),
			Accepts: durationSyntax,
			Help:    "How long a route may be silent before weft moves to an equal one. weft adds four measured round trips.",
		},
		{
			Name: EnvStallTimeout, Type: "duration", Default: defaultStallTimeout.String(),
			store:   duration(func(s *Settings) *time.Duration { return &s.StallTimeout }),
			Accepts: durationSyntax,
			Help:    "How long ranks may wait in a call, or a transfer may make no progress, before weft reports it.",
		},
		{
			Name: EnvTiming, Type: "choice", Default: "sample", store: storeTiming,
			Accepts: "sample, all or off",
			Help: "Which collectives weft times on the GPU, to find a slow rank. With all, weft takes NCCL's kernel events for every call. " +
				"That costs about 2 us a call, and also shows a GPU that has not begun a call.",
		},
		{
			Name: EnvEventDir, Type: "path", Default: "unset", storeFrom: storeEventDir,
			Accepts: "a directory, which is made if it is missing. It may have ~, $NAME, ${NAME}, %h for the host and %p for the PID",
			Help:    "A directory for the event log. Each process writes its verdicts, errors, other warnings and last calls there as JSON lines. All users may share it.",
		},
		{
			Name: EnvStderr, Type: "switch", Default: "1", store: onOrOff(func(s *Settings) *bool { return &s.Stderr }),
			Accepts: "1 or 0",
			Help:    "With 1, weft prints failovers, fallbacks, refused connections and errors on standard error when NCCL_DEBUG hides warnings.",
		},
		{
			Name: EnvPresets, Type: "switch", Default: "1", store: onOrOff(func(s *Settings) *bool { return &s.Presets }),
			Accepts: "1 or 0",
			Help: "With 1, weft gives NCCL the settings that AWS and HPE advise for their networks, and a topology file where one is needed. " +
				"It never replaces a value of yours.",
		},
		{
			Name: EnvGDR, Type: "choice", Default: "auto", store: storeGDR,
			Accepts: "auto, on or off",
			Help:    "Whether RDMA NICs read and write GPU memory directly (GPUDirect). With auto, weft detects this for each NIC.",
		},
		{
			Name: EnvOFIEndpoint, Type: "choice", Default: "auto", store: storeOFIEndpoint,
			Accepts: "auto, msg or rdm",
			Help: "The kind of libfabric endpoint. With msg, each connection has its own. With rdm, all connections share one. " +
				"The tcp provider supports only msg, and every other provider only rdm. With either, libfabric takes the place of the tcp back end.",
		},
		{
			Name: EnvOFITransfer, Type: "choice", Default: "auto", store: storeOFITransfer,
			Accepts: "auto, write or tagged",
			Help: "How a shared libfabric endpoint sends large messages: as RDMA writes, or as tagged messages. " +
				"With auto, weft chooses for the provider. The ofi_rxm provider supports only write. With either, libfabric takes the place of the tcp back end.",
		},
		{
			Name: EnvInterfaces, Type: "name list", Default: "auto", store: storeInterfaces,
			Accepts: "name prefixes such as eth0,eth1; a leading ^ excludes them, a leading = makes them exact",
			Help:    "The network interfaces for TCP traffic and for control messages. Over TCP, each interface is one rail.",
		},
		{
			Name: EnvFamily, Type: "choice", Default: "either", store: storeFamily,
			Accepts: "AF_INET or AF_INET6",
			Help:    "Limits weft to IPv4 addresses (AF_INET) or to IPv6 addresses (AF_INET6).",
		},
		{
			Name: EnvCommID, Type: "address", Default: "unset", store: storeCommID,
			Accepts: "host:port",
			Help: "The address at which NCCL's ranks first meet. " +
				"When weft chooses an interface by itself, it prefers one on the subnet of this address.",
		},
		{
			Name: EnvProvider, Type: "name list", Default: "auto", store: storeProvider,
			Accepts: "provider names such as tcp; a leading ^ excludes them",
			Help:    "The libfabric providers that weft may use. If it names any, or excludes tcp, libfabric takes the place of the tcp back end.",
		},
		{
			Name: EnvProto, Type: "text", Default: "unset", store: storeProto,
			Accepts: "what NCCL accepts",
			Help: "The protocols that NCCL may use. It must be the same on all ranks. " +
				"If LL or LL128 is unsafe on the network, as LL128 is over TCP, weft removes it from the value or refuses network connections.",
		},
		{
			Name: EnvNet, Type: "text", Default: "unset", store: storeNet,
			Accepts: "a network name",
			Help:    "The network that NCCL must use. Set it to weft, so that NCCL fails instead of falling back to another network.",
		},
	}, declaredIB()...)
}
