// Package transport is the seam between the engine and its back ends. The
// comments on Rail, Lane and Path are the contract that each back end keeps.
package transport

import (
	"errors"
	"net/netip"
	"sync"
	"time"

	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/internal/wire"
)

// Rail is one NIC port or interface, under one back end. A back end moves
// bytes and decides nothing. A Rail's methods may be called concurrently.
type Rail interface {
	Info() RailInfo
	// Register makes memory usable on all of the rail's lanes, later ones too,
	// under the same Target. That may change only while the rail's link is down.
	Register(memory Memory) (Region, error)
	OpenLane() (Lane, error)
	// Halt stops any thread of the rail's own. The process may be exiting, so
	// it frees nothing.
	Halt()
	// Close comes after Halt and the close of every lane. Regions may still be open.
	Close() error
}

// LinkWatcher is a Rail that hears when its link goes down or comes back.
type LinkWatcher interface {
	// WatchLink precedes all lanes. The rail calls changed with no lane locked, and at
	// once if it is down. A new address is a loss of the link, and then its return.
	WatchLink(changed func(up bool))
}

// Locator is a Rail that knows where it is plugged in. The engine asks for each
// comm, with the comm locked, so the answers must be at hand or quick to get.
type Locator interface {
	Attachment() wire.Attachment
	// Egress says how the kernel would send from the rail's address to a peer's.
	Egress(peer netip.Addr) Egress
}

// Egress is the kernel's route to an address.
type Egress = netif.Egress

// RailInfo describes a rail. It never changes.
type RailInfo struct {
	Name string
	// Transport is equal on rails that can talk to each other.
	Transport string
	PCIPath   string
	GUID      uint64
	Port      int
	SpeedMbps int
	// RailID and PlaneID are the numbers that NCCL_IB_HCA gives the port, if any.
	RailID, PlaneID string
	// StartsDown says that the rail had no link or no address when it was opened. It is in
	// no device, but may be a standby.
	StartsDown bool
	// NeverStandsBy says that a path to a peer out of its reach holds up all of its other paths.
	NeverStandsBy bool
	// Unreached, unless empty, is advice on a path that never came up, for a fabric with rules of its own.
	Unreached string

	// CopiesOnCPU says that the CPU copies every byte, so workers pay off. Each
	// worker opens a lane.
	CopiesOnCPU bool
	// SyscallPerPost says that each post costs a system call, so messages are worth merging.
	SyscallPerPost bool
	// KernelRoutes says that paths are sockets: the kernel picks their NIC, and a
	// firewall may block them.
	KernelRoutes bool
	// Firmware says that registering memory, and making or closing a path, wait for the NIC's firmware.
	Firmware bool
	// OneCaller says that the rail's lanes share something that has no lock, so that NCCL's threads get none of their own.
	OneCaller bool
	// ResolveWait is how long a healthy route may take to find a new peer's address, if that is long.
	ResolveWait time.Duration
	// IgnoresTrafficClass says that PathSpec.TrafficClass has no effect.
	IgnoresTrafficClass bool
	// Streams says that the receiver places the pieces. A bulk path is then a Streamer,
	// and no other carries any. The others all lie on one lane, and may share a connection.
	Streams bool
	// Offloads says that the NIC runs the connection. What is posted needs no poll to
	// leave, and a Write completes only once the peer's NIC has it. Paths are Drainers.
	Offloads bool
	// FastPath says that its paths are FastPathers too.
	FastPath bool
	// Expects says that a piece costs less if the receiver has prepared for it. Paths are Expecters.
	Expects bool
	// GPU says that the rail may be given GPU memory by its address, and DMABuf
	// that it may be given it by descriptor. With either, its lanes are Flushers.
	GPU, DMABuf bool
	// NoFlush is the user's word that a GPU near the rail sees its writes at once.
	NoFlush bool
	// StrictOrder says that Register obeys Memory.Strict.
	StrictOrder bool
	// Tears says what a GPU that polls a buffer may see half-written.
	Tears Tearing
	// MaxMessage is the longest message for Path.Send, wire.MaxReport at least.
	MaxMessage int
	// MinPiece and MaxPiece, unless zero, bound the equal parts into which a message is
	// cut when several paths share it.
	MinPiece, MaxPiece int
	// ExtraPaths is how many paths a comm should have here beyond the first,
	// where no workers bring their own.
	ExtraPaths int
	// TakesTurns says that only one of those paths carries a piece of each message.
	TakesTurns bool
	// WriteDepth is how many writes keep one path busy.
	WriteDepth int
}

// GrantsAll says that every send waits for its grant and goes in pieces, an empty one too.
// A fast path needs that, and so does a receive that is posted with its grant.
func (i *RailInfo) GrantsAll() bool { return i.Offloads || i.Expects }

// FarCure is for a rail that is too far from a GPU for LL128. It returns the
// setting that would let the rail receive into that GPU's memory, or nothing if
// it may already. noLL128 is the setting that rules LL128 out, if the job needs one.
func (i RailInfo) FarCure(noLL128 string) string {
	if !i.StrictOrder {
		return "set NCCL_WEFT_GDR=off"
	}
	return noLL128
}

// TakesGPU reports whether all of the rails take GPU memory, by the same method.
func TakesGPU(rails []RailInfo) bool {
	byAddress, byDescriptor := GPUMethods(rails)
	return byAddress || byDescriptor
}

// GPUMethods says how all of the rails can be given GPU memory.
func GPUMethods(rails []RailInfo) (byAddress, byDescriptor bool) {
	byAddress, byDescriptor = true, true
	for _, r := range rails {
		byAddress, byDescriptor = byAddress && r.GPU, byDescriptor && r.DMABuf
	}
	return byAddress, byDescriptor
}

// Tearing is the smallest of NCCL's units whose flag may land before its data.
type Tearing uint8

// The degrees of tearing.
const (
	TearsNothing Tearing = iota
	TearsLines           // the 128 bytes of LL128
	TearsWords           // the 8 bytes of LL as well
)

// Memory is a range to register. The CPU must never touch GPU memory.
type Memory struct {
	Bytes []byte
	GPU   bool
	// Writable lets peers write to it. Other memory is only sent from.
	Writable bool
	// Strict forbids relaxed PCI ordering for those writes.
	Strict bool
	DMABuf *DMABuf
}

// DMABuf names GPU memory by a descriptor, which is valid only during Register.
type DMABuf struct {
	FD int
	// Lasting says that it stays valid until the region is closed.
	Lasting bool
	// Offset is where the memory's first byte lies in it.
	Offset uint64
}

// Region is registered memory.
type Region interface {
	// Target names the first byte of writable memory to a peer.
	Target() wire.Target
	Close() error
}

// Lane is one completion queue and the paths on it. The engine serialises the
// calls to a lane and its paths, except for Wait and Wake.
//
// After an error from Poll, Arm or Wait, the engine closes the lane's paths and
// then the lane. Only then may it open another in its place.
type Lane interface {
	// NewPath makes one end of a path.
	NewPath(spec PathSpec) (Path, error)
	// Poll makes progress and fills events with what has happened.
	Poll(events []Event) (int, error)
	// Arm makes any event that the next Poll misses end the next Wait.
	Arm() error
	// Wait sleeps until there may be events, until Wake, or for the timeout
	// unless that is Forever.
	Wait(timeout time.Duration) error
	// Wake ends the current Wait, or the next one.
	Wake()
	// Close comes after the close of every path.
	Close() error
}

// LockSharer is a Lane whose paths and loops are made and closed by firmware commands, or wait for a peer.
type LockSharer interface {
	// ShareLock comes first, with the lock that serialises the lane's calls. NewPath, NewLoop and
	// each Close are then called without it, and take it only while they wait for nothing.
	ShareLock(lock sync.Locker)
}

// Peeker is a Lane that C can look into, with no lock of the engine's.
type Peeker interface {
	// Peek may return nil. Its result stays safe to use after Close.
	Peek() *sys.Peek
	// EndPeeks returns once no peek enters a library any more. Each then reports work.
	EndPeeks()
}

// ErrLaneFull from NewPath means that another lane of the rail would have room.
var ErrLaneFull = errors.New("the completion queue has no room for another connection")

// PathSpec is what a new path is for.
type PathSpec struct {
	ID PathID
	// Dials is set at the sender's end.
	Dials bool
	// Bulk is set at the sender's end of a path that is for pieces.
	Bulk bool
	// Placer is set at the receiver's end, on a rail that Streams.
	Placer Placer
	// InOrder is set there too if a GPU may poll the memory for LL128's flags. The last
	// 8 bytes of each aligned 128 must then become visible after the others.
	InOrder bool
	// TrafficClass is the communicator's, or NoTrafficClass.
	TrafficClass int
	// Host and PeerHost name the two ends in messages.
	Host, PeerHost string
}

// NoTrafficClass leaves the traffic class to the back end.
const NoTrafficClass = -1

// Forever is a timeout that never ends.
const Forever time.Duration = -1

// Path is one end of a reliable connection. Its messages arrive in order; its
// writes need keep no order. Each accepted Send or Write yields one Completed
// event, after which its bytes may change, unless the path goes Down.
type Path interface {
	// Offer is what the other end's Connect needs. The receiver's is taken after
	// its own Connect, outside the lane's lock, and may answer the sender's.
	Offer() []byte
	// Connect joins the ends, the receiver's first. The dialing end gets an Up
	// event and then sends the first message.
	Connect(offer []byte) error
	Send(op OpID, message []byte, region Region) error
	// Write places data at target, and gives the other end a Landed event once
	// all of it is there. Only a rail that GrantsAll gets an empty one, with no region.
	Write(op OpID, data []byte, region Region, target wire.Target, piece wire.PieceID) error
	// Route says where the path leads, for error messages.
	Route() string
	// Close is the fence. Once it returns, the path reads and writes no memory.
	Close() error
}

// Drainer is a Path of a rail that Offloads. Its peer takes a completed Write for
// arrived, so the Landed event must come even after Down, or else from Drain.
type Drainer interface {
	// Drain follows Close, also on a lane that has failed. It returns the Landed events
	// that Poll has not. Only a fault of the NIC itself may lose one.
	Drain() []Event
}

// Expecter is a Path of a rail that Expects.
type Expecter interface {
	// Expect precedes a grant. Unless the path goes Down or is closed, it will bring that one
	// piece for memory, which is not empty. The piece may be shorter.
	Expect(piece wire.PieceID, memory []byte, region Region)
}

// Streamer is a bulk Path of a rail that Streams. Its pieces and messages arrive in
// one order, and Write is never called.
type Streamer interface {
	// Stream sends a piece. It yields one Completed event. At the other end Poll asks
	// the Placer for memory, fills it, and gives a Landed event. It asks for the next
	// piece only after that event has been returned.
	Stream(op OpID, piece *wire.Piece, data []byte) error
	// Resume ends a pause: a later Poll asks for the same piece again.
	Resume()
}

// Placer says where pieces go.
type Placer interface {
	// Place returns the memory for a piece, which has the piece's length. Nil pauses
	// the path: nothing more is read from it until Resume.
	Place(piece *wire.Piece) []byte
}

// Meter is a Path of which the kernel keeps figures.
type Meter interface {
	// Stats may be called by any thread at any time. It is zero without a connection.
	Stats() PathStats
}

// PathStats is the kernel's view of a path's connection.
type PathStats struct {
	// AckedBytes counts what the peer's kernel has acknowledged.
	AckedBytes uint64
	// RoundTrip is the least that has been seen.
	RoundTrip time.Duration
	// LateRoundTrip is the recent mean plus four deviations, so it includes queues.
	LateRoundTrip time.Duration
	Retransmits   int
}

// Preparer is a Path whose set-up may wait, as for address resolution.
type Preparer interface {
	// Prepare precedes Connect, with the same offer, on a goroutine of its own.
	// Close may come meanwhile, and must not wait for it.
	Prepare(offer []byte) error
}

// Sharer is a Path whose endpoint serves other paths too. Closing it is a fence
// only for what it has posted itself.
type Sharer interface {
	// FenceOnClose precedes Close when the peer may still be writing. Once Close then
	// returns without error, nothing more lands through the path. If that takes the end
	// of the endpoint, the lane's other paths go Down.
	FenceOnClose()
}

// Submitter is a Path that gathers its posts into batches.
type Submitter interface {
	// Submit posts what Send and Write have gathered. It follows each run of them.
	Submit() error
}

// Inliner is a Submitter that copies a short message as it takes it.
type Inliner interface {
	// InlineLimit is the longest such message.
	InlineLimit() int
	// SendInline is Send, but yields no event. The bytes may change at once.
	SendInline(message []byte) error
}

// Flusher is a Lane whose writes can complete before a GPU sees them.
type Flusher interface {
	// NewLoop makes a connection from the lane to itself, ready for use. Its
	// events carry id.
	NewLoop(id PathID) (Loop, error)
}

// Loop reads memory back through the NIC, which forces earlier writes through.
type Loop interface {
	// Read forces through what the NIC has written to a GPU, which holds memory.
	// It yields one Completed event.
	Read(op OpID, memory []byte, region Region) error
	// Close is a fence, as for a Path.
	Close() error
}

// ErrBusy from Send, Write or Read means: poll, then offer it again.
var ErrBusy = errors.New("the path has no room")

// Permanent marks the cause of a Down event as one that any other path would meet
// too, such as memory that a NIC may not touch. It fails the comm at once, or on
// a standby rules that out.
func Permanent(cause error) error { return permanentError{cause} }

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// IsPermanent reports whether Permanent has marked cause.
func IsPermanent(cause error) bool {
	_, marked := errors.AsType[permanentError](cause)
	return marked
}

// PathID names a path within its lane, in PathIDBits bits. It is never zero.
type PathID uint32

// PathIDBits leaves a back end room to send an ID along with a PieceID and a
// length.
const PathIDBits = 24

// OpID names a posted operation within its path.
type OpID uint32

// EventKind says which of an Event's fields count.
type EventKind uint8

// The kinds of event. Those for a closed path are ignored.
const (
	Up        EventKind = iota + 1
	Down                // Err; nothing more will complete
	Completed           // Op
	Received            // Message, valid until the next Poll
	Landed              // Length, and the Piece of a Write
	Confirmed           // the oldest write that a fast path left in flight is Completed
	Moved               // part of a piece was copied; it names no path
)

// Event is something that happened on a path.
type Event struct {
	Kind    EventKind
	Piece   wire.PieceID
	Path    PathID
	Op      OpID
	Length  int
	Message []byte
	Err     error
}
