package config

import "fmt"

// The variables that weft reads.
const (
	EnvBackend        = "NCCL_WEFT_BACKEND"
	EnvPortRange      = "NCCL_WEFT_PORT_RANGE"
	EnvWorkers        = "NCCL_WEFT_WORKERS"
	EnvConnectTimeout = "NCCL_WEFT_CONNECT_TIMEOUT"
	EnvGDR            = "NCCL_WEFT_GDR"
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
	slip     string // why another reader of the variable would take it differently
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
		{
			Name: EnvPortRange, Type: "port range", Default: "any", store: storePorts,
			Accepts: "a range within 1-65535 such as 50000-50100, or any",
			Help: "The ports of every TCP listener, for firewalls. " +
				"Each process needs one port for control and one for each tcp interface it uses.",
		},
		{
			Name: EnvWorkers, Type: "number", Default: "auto", store: storeWorkers,
			Accepts: fmt.Sprintf("auto, or a number from 0 to %d", MaxWorkers),
			Help: "Threads that copy large messages on tcp. " +
				"With auto, their number follows the cores that this rank may use.",
		},
		{
			Name: EnvConnectTimeout, Type: "duration", Default: defaultConnectTimeout.String(), store: storeConnectTimeout,
			Accepts: "seconds, or a time with a unit such as 500ms or 2m, from 1ms to 1h",
			Help:    "How long to try to reach a peer before reporting it unreachable.",
		},
		{
			Name: EnvGDR, Type: "choice", Default: "auto", store: storeGDR,
			Accepts: "auto, on or off",
			Help:    "Whether RDMA devices take GPU memory (GPUDirect). With auto, weft detects it for each NIC.",
		},
		{
			Name: EnvInterfaces, Type: "name list", Default: "auto", store: storeInterfaces,
			Accepts: "name prefixes such as eth0,eth1; a leading ^ excludes them, a leading = makes them exact",
			Help:    "The interfaces for tcp traffic and the control channel. Each becomes one device.",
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
			Help: "NCCL's protocols. LL128 is unsafe on tcp, so there weft sets ^LL128 " +
				"if this is unset, and warns if it allows LL128.",
		},
		{
			Name: EnvNet, Type: "text", Default: "unset", store: storeNet,
			Accepts: "a network name",
			Help:    "The network that NCCL must use. Set it to weft to make a fallback to another network an error.",
		},
	}, declaredIB()...)
}
