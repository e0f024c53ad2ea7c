// Package tcp is the back end on kernel sockets. It needs no library.
//
// A bulk path has a socket of its own, which its sender dials. Its pieces need no
// grant: the socket is left unread until the engine has a place for the next one.
// Closing the socket is its fence, as all bytes are copied in system calls.
//
// All other paths between two rails share one socket for each traffic class,
// whichever way their comms run, so that replies carry TCP's acknowledgements. The
// rail with the lower secret dials it. Such a socket carries only messages, and is
// always read. A frame names its path, so dropping the name is that path's fence.
package tcp

import (
	"net/netip"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/internal/wire"
)

const (
	// maxMessage is the longest that any rail takes from a peer.
	maxMessage = wire.HeaderSize + wire.MaxSmall
	// Above cheapMessage, the copies in and out of a shared socket cost more than they save.
	cheapMessage = wire.HeaderSize + 32<<10
	// minPiece lets several workers share even NCCL's 128 KiB messages.
	minPiece = 64 << 10
	// stripedPiece keeps what a slow rail holds small, since messages finish in order.
	stripedPiece = 64 << 10
)

// Config is what the back end needs.
type Config struct {
	Interfaces []netif.Interface
	Ports      config.PortRange
	Guard      fault.Guard
	// Fallback says that the rails stand behind RDMA rails, and so must take messages as long as those do.
	Fallback bool
}

// Open returns a rail for each interface. None has a descriptor before a path needs it.
func Open(c Config) (rails []transport.Rail) {
	if !c.Fallback {
		netif.AwaitLinkLocal(c.Interfaces)
	}
	for _, nic := range c.Interfaces {
		r := &rail{opened: nic, nic: netif.Track(nic), guard: c.Guard, fallback: c.Fallback, secret: sys.NewSecret()}
		r.listener = listener{rail: r, ports: ports{allowed: c.Ports}, expected: map[token]*path{}}
		rails = append(rails, r)
	}
	return rails
}

// rail is one interface.
type rail struct {
	// opened is the interface as it was at the start.
	opened netif.Interface
	nic    *netif.Tracker
	guard  fault.Guard
	// secret admits a peer to the rail's ports, and names the rail to that peer.
	secret   sys.Secret
	listener listener
	striped  bool
	fallback bool
}

func (r *rail) Info() transport.RailInfo {
	nic := r.opened
	info := transport.RailInfo{
		Name: nic.Name, Transport: "tcp", PCIPath: nic.PCIPath, GUID: uint64(nic.Index), SpeedMbps: nic.SpeedMbps, StartsDown: nic.Spare,
		CopiesOnCPU: true, SyscallPerPost: true, KernelRoutes: true, Streams: true,
		Tears: transport.TearsLines, MaxMessage: cheapMessage, MinPiece: minPiece,
		// A piece completes once the socket has it, so one keeps a path busy.
		WriteDepth: 1,
	}
	if r.striped {
		info.MaxPiece = stripedPiece
	}
	if r.fallback {
		info.MaxMessage = maxMessage
	}
	return info
}

func (r *rail) Attachment() wire.Attachment {
	nic := r.nic.Now()
	return netif.Attachment(nic.Name, nic.Addr)
}

func (r *rail) Egress(peer netip.Addr) transport.Egress {
	nic := r.nic.Now()
	return netif.EgressOf(nic.Name, nic.Addr, peer)
}

func (r *rail) WatchLink(changed func(up bool)) { r.nic.Notify(changed) }

// Stripe tells the rail that it shares a device with others.
func (r *rail) Stripe(int) { r.striped = true }

// unregistered is any memory, since the kernel copies.
type unregistered struct{}

func (unregistered) Target() wire.Target { return wire.Target{} }
func (unregistered) Close() error        { return nil }

func (r *rail) Register(memory transport.Memory) (transport.Region, error) {
	if memory.GPU {
		return nil, fault.Usage.Errorf("GPU memory cannot go over TCP; set NCCL_WEFT_GDR=off")
	}
	return unregistered{}, nil
}

func (r *rail) Halt() { r.listener.close() }

func (r *rail) Close() error { return nil }
