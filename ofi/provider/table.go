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
	// BeatsVerbsOn names the kernel driver of NICs on which verbs works too, but slower.
	BeatsVerbsOn string

	Transfer config.OFITransfer
	// MayEmulateWrites says that on some NICs its writes are sends, which the peer's CPU copies.
	MayEmulateWrites bool
	// ConfirmsWrites says that its CQ data is of no use, so a message must follow
	// each write. A write that has completed must be in the peer's memory.
	ConfirmsWrites bool
	// ReceivesEarly says that a tagged message is dear if it comes before its receive.
	ReceivesEarly bool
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
	// CallsCUDA says that it makes CUDA calls even after it has agreed not to.
	CallsCUDA bool
	// CUDACure is what keeps it from CUDA calls.
	CUDACure string

	// EventQueue says that an endpoint without one aborts the process on an error.
	EventQueue bool
	// OwnQueueSize says that its completion queues are longer by default than weft would ask for.
	OwnQueueSize bool
	// KeepsContexts says that a closed endpoint holds its hardware context until the process ends.
	KeepsContexts bool
	// BlocksToConnect says that its first send to a peer waits for the peer.
	BlocksToConnect bool
	defaults        []Default
	// adapterVariable chooses an endpoint's NIC, where its domain does not.
	adapterVariable string

	// WhyNoDomain, unless nil, returns the likely cause when a NIC cannot be opened.
	WhyNoDomain func(release libfabric.Version, code libfabric.Errno) string
	// NoContext is advice for an endpoint that is refused as busy, and Unreached for a peer that never answers.
	NoContext, Unreached string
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
	cacheMonitor      = "FI_MR_CACHE_MONITOR"
	opxAdapter        = "FI_OPX_HFI_SELECT"
	useVerbs          = "on InfiniBand and RoCE set " + config.EnvBackend + "=ib"
)

var (
	noCache    = Default{Name: "FI_MR_CACHE_MAX_COUNT", Value: "0", Why: "weft keeps its own cache of registrations"}
	noSegments = Default{Name: rxmSegmentLimit, Value: "0", Why: "rxm can crash on a message that is cut into segments"}
)

// table lists the providers, best first.
var table = []Provider{
	{
		Name: "efa", HardwareFiles: []string{"/sys/bus/pci/drivers/efa/*:*"},
		Transfer: config.TransferWrite, MayEmulateWrites: true, Eager: 8 * kib,
		TearsWritten: transport.TearsWords, TearsTagged: transport.TearsWords,
		WholeLines: map[config.OFITransfer]libfabric.Option{
			config.TransferWrite: libfabric.EFAWritesWholeLines, config.TransferTagged: libfabric.EFASendsWholeLines,
		},
		GPU: true, DMABuf: true, OwnPeerMemory: true, EventQueue: true,
		CUDACure: "use libfabric 1.18 or later, on an instance type with GPUDirect RDMA",
		defaults: []Default{
			{"FI_EFA_FORK_SAFE", "1", "before Linux 5.13, efa would abort a process that forks", usesNoHugePages},
			{"FI_EFA_ENABLE_SHM_TRANSFER", "0", "efa's shared memory leaves files behind, and a GPU flush must pass through the NIC", before(1, 19)},
		},
		Unreached: "EFA needs both instances in one availability zone, and a security group that allows all traffic to and from itself",
	},
	{
		Name: "cxi", HardwareFiles: []string{"/sys/class/cxi/cxi*"},
		Transfer: config.TransferTagged, ReceivesEarly: true, Eager: 16 * kib,
		TearsWritten: transport.TearsLines, TearsTagged: transport.TearsLines,
		GPU: true, DMABuf: true, OwnPeerMemory: true,
		CUDACure:     "use libfabric 2.0 or later, built with gdrcopy, and load the module gdrdrv",
		OwnQueueSize: true,
		defaults: []Default{
			{Name: "CXI_FORK_SAFE", Value: "1", Why: "a fork would harm registered memory"},
			{Name: "FI_CXI_DISABLE_HOST_REGISTER", Value: "1", Why: "registering cxi's buffers with the GPU can deadlock with NCCL's kernels"},
			{Name: "FI_CXI_RX_MATCH_MODE", Value: "hybrid", Why: "cxi would abort the process when the NIC's match entries run out"},
			{cacheMonitor, "userfaultfd", "libfabric's default way to watch memory can deadlock with NCCL", hasUserfaultfd},
			{Name: cacheMonitor, Value: "disabled", Why: "this process is denied userfaultfd, and weft keeps its own cache of registrations"},
		},
		WhyNoDomain: whyCXIRefuses,
	},
	{
		Name: "opx", HardwareFiles: []string{"/dev/hfi1_*"}, BeatsVerbsOn: "hfi1",
		Transfer: config.TransferTagged, Eager: 8 * kib,
		TearsWritten: transport.TearsWords, TearsTagged: transport.TearsWords,
		// With a dma-buf it has no gdrcopy, so even its shortest copies would call CUDA.
		GPU: true, OwnPeerMemory: true, CallsCUDA: true,
		CUDACure:      "set " + config.EnvGDR + "=on to take that risk",
		KeepsContexts: true, adapterVariable: opxAdapter,
		defaults:  []Default{noCache, {Name: opxAdapter, Value: anyAdapter, Why: "weft names the adapter there while it opens an endpoint"}},
		NoContext: "The adapter has no free context. Run fewer processes on it, or raise num_user_contexts of the module hfi1",
	},
	{
		Name: "psm3", HardwareFiles: []string{"/sys/bus/auxiliary/drivers/irdma*/*.roce.*"}, NeedsHardware: true,
		Transfer: config.TransferTagged, Eager: 16 * kib,
		TearsWritten: transport.TearsWords, TearsTagged: transport.TearsWords,
		GPU: true, OwnPeerMemory: true,
		CUDACure: useVerbs, BlocksToConnect: true,
		defaults: []Default{
			{Name: "PSM3_NO_CPUAFFINITY", Value: "1", Why: "psm3 would bind the process to one core"},
			{Name: "FI_PSM3_NAME_SERVER", Value: "0", Why: "weft exchanges addresses itself"},
			{Name: "FI_PSM3_CONN_TIMEOUT", Value: "0", Why: "psm3 would abort the process when a peer does not answer"},
			{Name: "PSM3_ALLOW_ROUTERS", Value: "1", Why: "psm3 would abort the process when a peer is on another subnet"},
		},
	},
	{
		// The ib back end serves these NICs better.
		Name: "verbs;ofi_rxm", ByNameOnly: true,
		Transfer: config.TransferWrite, ConfirmsWrites: true, Eager: 8 * kib,
		WritesOnly: true, NeedsOn: rxmSharedReceives,
		GPU: true, DMABuf: true,
		CUDACure: useVerbs,
		defaults: []Default{noCache, noSegments, {Name: rxmSharedReceives, Value: "1", Why: "rxm can crash when a connection ends"}},
	},
	// Before 1.18, the code that is now tcp was called net, and tcp had no shared
	// endpoints and walked every connection on each poll.
	{Name: "net", Reach: Interfaces, Connects: true, Transfer: config.TransferWrite, Eager: 16 * kib},
	{Name: "tcp", Reach: Interfaces, Connects: true, Transfer: config.TransferWrite, Eager: 16 * kib},
	{
		Name: "tcp;ofi_rxm", Reach: Interfaces, ByNameOnly: true, Transfer: config.TransferWrite, Eager: 16 * kib,
		WritesOnly: true, defaults: []Default{noSegments},
	},
	{Name: "shm", Reach: OneHost, ByNameOnly: true, Transfer: config.TransferWrite, Eager: 4 * kib},
}
