package ib

import (
	"cmp"
	"errors"
	"math"
	"sync"
	"time"

	"go.uber.org/atomic"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/gdr"
	"weft/internal/host/rdma"
	"weft/internal/log"
	"weft/internal/sys"
)

// maxMessage is short because a grant costs only microseconds here, and every
// byte of a receive slot is pinned.
const maxMessage = 2 << 10

// minPiece is the least that saves more time on the wire than its doorbell and completions cost.
const minPiece = 16 << 10

// common is what all rails share.
type common struct {
	library        *verbs.Library
	settings       config.IB
	connectTimeout time.Duration
	host           string
	log            log.Logger
	guard          fault.Guard
	runtime        gdr.Runtime // nil if the process has none
	amd            bool        // GPU memory may be an AMD GPU's
	// singleThreaded says that the provider has turned its own locks off.
	singleThreaded bool

	loggedMTU atomic.Bool
}

// rail is one port, on a device context of its own.
type rail struct {
	*common
	hardware rdma.Device
	// opening is held for reading by whatever uses the device outside a lane. The
	// watcher replaces the device, and only when it has no lane.
	opening sync.RWMutex
	device  *device
	port    rdma.Port
	label   string // device:port
	info    transport.RailInfo
	// adaptiveAbove is the longest piece that goes as a single write.
	adaptiveAbove int

	place   *place
	watcher watcher
	halted  chan struct{}
	halting sync.Once

	relaxed                                  atomic.Bool // registrations ask for relaxed ordering
	loggedECE, loggedFallback, loggedScratch atomic.Bool
	scratches                                scratches
	lastSlots                                lastSlots
	// inlineCut is how much less than it was asked the device takes inline.
	inlineCut atomic.Int32

	mu      sync.Mutex
	regions map[*region]struct{}
}

func (c *common) openRail(device rdma.Device, choice rdma.Choice) (*rail, error) {
	opened, err := c.openDevice(device)
	if err != nil {
		return nil, err
	}
	id, s := choice.Identity, c.settings
	r := &rail{
		common: c, hardware: device, device: newDevice(opened), port: choice.Port, label: choice.String(), adaptiveAbove: math.MaxInt,
		halted: make(chan struct{}), regions: map[*region]struct{}{},
		info: transport.RailInfo{
			Name: id.Name, Transport: "ib/" + fabricName(choice.Port),
			PCIPath: id.PCIPath, GUID: id.GUID, Port: id.Port, SpeedMbps: choice.RateMbps, StartsDown: !choice.GID.Addr.IsValid(),
			RailID: choice.Rail, PlaneID: choice.Plane,
			MaxMessage: maxMessage, ExtraPaths: s.QPsPerConnection - 1, WriteDepth: pathDepth / 2,
			NoFlush: s.FlushDisable, StrictOrder: true, Firmware: true, OneCaller: c.singleThreaded, Offloads: true,
			FastPath: s.FastPath && !c.singleThreaded,
		},
	}
	if !s.SplitDataOnQPs {
		r.info.TakesTurns, r.info.MinPiece = true, minPiece
	}
	if choice.LinkLayer == rdma.Ethernet {
		r.info.ResolveWait = s.ResolveWait()
	}
	if s.AdaptiveRouting.Or(choice.LinkLayer == rdma.InfiniBand) {
		r.adaptiveAbove = s.ARThreshold
	}
	r.watcher.rail, r.scratches.at = r, map[sys.Address]*region{}
	r.place = newPlace(choice, &c.settings)
	r.watcher.link = newLinkState(choice, time.Now())
	if choice.State == rdma.Active {
		r.watcher.portState.Store(uint32(verbs.PortActive))
	}
	r.relaxed.Store(s.RelaxedOrdering && c.library.RelaxedOrdering)
	return r, nil
}

func fabricName(port rdma.Port) string {
	if port.LinkLayer == rdma.InfiniBand {
		return "InfiniBand"
	}
	return "RoCE"
}

func (r *rail) Info() transport.RailInfo { return r.info }

// Interface names the port's network interface, if it has one.
func (r *rail) Interface() string { return r.port.Netdev }

// link names what an operator would plug in.
func (r *rail) link() string { return cmp.Or(r.port.Netdev, r.label) }

func (r *rail) isHalted() bool { return isClosed(r.halted) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (r *rail) Halt() {
	r.halting.Do(func() { close(r.halted) })
	r.watcher.halt()
}

func (r *rail) Close() error {
	return errors.Join(r.closeRegions(), r.watcher.close(), r.device.close())
}
