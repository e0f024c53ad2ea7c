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
	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/fault"
	"weft/internal/host/netif"
	"weft/internal/sys"
	"weft/internal/wire"
)

const (
	// Above maxMessage, the copies in and out of a shared socket cost more than they save.
	maxMessage = wire.HeaderSize + 32<<10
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
}

// Open returns a rail for each interface. None has a descriptor before a path needs it.
func Open(c Config) (rails []transport.Rail) {
	links, _ := netif.Links() // without them, no socket is bound
	for _, nic := range c.Interfaces {
		r := &rail{nic: nic, secret: sys.NewSecret(), binder: netif.NewBinder(links, nic)}
		r.listener = listener{rail: r, ports: c.Ports, guard: c.Guard, expected: map[token]*path{}}
		rails = append(rails, r)
	}
	return rails
}

// rail is one interface.
type rail struct {
	nic netif.Interface
	// secret admits a peer to the rail's port, and names the rail to that peer.
	secret   sys.Secret
	binder   netif.Binder
	listener listener
	striped  bool
}

func (r *rail) Info() transport.RailInfo {
	info := transport.RailInfo{
		Name: r.nic.Name, Transport: "tcp", PCIPath: r.nic.PCIPath, GUID: uint64(r.nic.Index), SpeedMbps: r.nic.SpeedMbps,
		CopiesOnCPU: true, SyscallPerPost: true, KernelRoutes: true, Streams: true,
		Tears: transport.TearsLines, MaxMessage: maxMessage, MinPiece: minPiece,
		// A piece completes once the socket has it, so one keeps a path busy.
		WriteDepth: 1,
	}
	if r.striped {
		info.MaxPiece = stripedPiece
	}
	return info
}

// Stripe tells the rail that it shares a device with others.
func (r *rail) Stripe(int) { r.striped = true }

// unregistered is any memory, since the kernel copies.
type unregistered struct{}

func (unregistered) Target() wire.Target { return wire.Target{} }
func (unregistered) Close() error        { return nil }

func (r *rail) Register(transport.Memory) (transport.Region, error) { return unregistered{}, nil }

func (r *rail) Halt() { r.listener.close() }

func (r *rail) Close() error { return nil }
