// Package provider holds all that weft knows of particular libfabric providers.
// Whatever fi_getinfo can say is left to it.
package provider

import (
	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/ofi/libfabric"
)

// Reach says what a provider's rails are.
type Reach uint8

// The kinds of rail.
const (
	NICs       Reach = iota // one for each of the provider's domains
	Interfaces              // one for each IP interface that NCCL_SOCKET_IFNAME selects
	OneHost                 // one, which reaches this host only
)

// Provider is what is special to one provider.
type Provider struct {
	// Name is the name that fi_getinfo reports.
	Name  string
	Reach Reach
	// ByNameOnly keeps it from being chosen unless FI_PROVIDER names it.
	ByNameOnly bool
	// Connects says that it has connected endpoints, which are then the default.
	Connects bool
	// HardwareFiles are patterns, any of which shows that its hardware is here.
	// NeedsHardware is for a provider that claims other makers' NICs too.
	HardwareFiles []string
	NeedsHardware bool

	Transfer config.OFITransfer
	// ConfirmsWrites says that its CQ data is of no use, so a message must follow
	// each write. A write that has completed must be in the peer's memory.
	ConfirmsWrites bool
	// WritesOnly says that tagged transfers can crash it.
	WritesOnly bool
	// NeedsOn names a switch among its variables, without which it can crash.
	NeedsOn string
	// Eager is the longest message that it sends without waiting for a match.
	Eager int
	// TearsWritten and TearsTagged hold for the two transfers, unless the
	// endpoint accepts the matching option of WholeLines.
	TearsWritten, TearsTagged transport.Tearing
	WholeLines                map[config.OFITransfer]libfabric.Option

	// GPU says that it may take GPU memory, DMABuf that it may by descriptor,
	// and OwnPeerMemory that it may by address without a peer memory module.
	GPU, DMABuf, OwnPeerMemory bool
	// EventQueue says that an endpoint without one aborts the process on an error.
	EventQueue bool
	// Environment is set before the provider starts, where the user has not.
	Environment map[string]string
	// NoDomain is the likely cause when a NIC cannot be opened.
	NoDomain string
}

const (
	kib = 1 << 10
	// rxm 2.6 crashes if a connection ends while a segmented message is half received.
	rxmSegmentLimit = "FI_OFI_RXM_SAR_LIMIT"
	// rxm up to 2.6 frees a connection that has ended, and then uses it for any
	// completions still unread. Those of writes and short messages leave it alone
	// if receives come from a shared queue. That is tcp's default; on verbs it costs
	// the CQ data. Long tagged messages use it either way.
	rxmSharedReceives = "FI_OFI_RXM_USE_SRX"
)

// table lists the providers, best first.
var table = []Provider{
	{
		Name: "efa", HardwareFiles: []string{"/sys/bus/pci/drivers/efa/*:*"},
		Transfer: config.TransferWrite, Eager: 8 * kib,
		TearsWritten: transport.TearsWords, TearsTagged: transport.TearsWords,
		WholeLines: map[config.OFITransfer]libfabric.Option{
			config.TransferWrite: libfabric.EFAWritesWholeLines, config.TransferTagged: libfabric.EFASendsWholeLines,
		},
		GPU: true, DMABuf: true, OwnPeerMemory: true, EventQueue: true,
		Environment: map[string]string{"FI_EFA_FORK_SAFE": "1"},
	},
	{
		Name: "cxi", HardwareFiles: []string{"/sys/class/cxi/cxi*"},
		Transfer: config.TransferTagged, Eager: 16 * kib,
		TearsWritten: transport.TearsLines, TearsTagged: transport.TearsLines,
		GPU: true, DMABuf: true, OwnPeerMemory: true,
		Environment: map[string]string{
			"CXI_FORK_SAFE": "1", "FI_CXI_DISABLE_HOST_REGISTER": "1", "FI_MR_CACHE_MONITOR": "userfaultfd",
		},
		NoDomain: "The job has no Slingshot network service, which Slurm leaves out of one-node jobs: " +
			"start it with --network=single_node_vni",
	},
	{
		Name: "opx", HardwareFiles: []string{"/dev/hfi1_*"},
		Transfer: config.TransferTagged, Eager: 8 * kib,
		TearsWritten: transport.TearsWords, TearsTagged: transport.TearsWords,
		GPU: true, DMABuf: true, OwnPeerMemory: true,
		Environment: map[string]string{"FI_MR_CACHE_MAX_COUNT": "0"},
	},
	{
		Name: "psm3", HardwareFiles: []string{"/sys/bus/auxiliary/drivers/irdma*/*.roce.*"}, NeedsHardware: true,
		Transfer: config.TransferTagged, Eager: 16 * kib,
		TearsWritten: transport.TearsWords, TearsTagged: transport.TearsWords,
		GPU: true, OwnPeerMemory: true,
		Environment: map[string]string{"PSM3_NO_CPUAFFINITY": "1", "FI_PSM3_NAME_SERVER": "0"},
	},
	{
		// The ib back end serves these NICs better.
		Name: "verbs;ofi_rxm", ByNameOnly: true,
		Transfer: config.TransferWrite, ConfirmsWrites: true, Eager: 8 * kib,
		WritesOnly: true, NeedsOn: rxmSharedReceives,
		GPU: true, DMABuf: true,
		Environment: map[string]string{"FI_MR_CACHE_MAX_COUNT": "0", rxmSegmentLimit: "0", rxmSharedReceives: "1"},
	},
	// Before 1.18, the code that is now tcp was called net, and tcp had no shared
	// endpoints and walked every connection on each poll.
	{Name: "net", Reach: Interfaces, Connects: true, Transfer: config.TransferWrite, Eager: 16 * kib},
	{Name: "tcp", Reach: Interfaces, Connects: true, Transfer: config.TransferWrite, Eager: 16 * kib},
	{
		Name: "tcp;ofi_rxm", Reach: Interfaces, ByNameOnly: true, Transfer: config.TransferWrite, Eager: 16 * kib,
		WritesOnly: true, Environment: map[string]string{rxmSegmentLimit: "0"},
	},
	{Name: "shm", Reach: OneHost, ByNameOnly: true, Transfer: config.TransferWrite, Eager: 4 * kib},
}
