package ib

import (
	"fmt"
	"net/netip"
	"sync"

	"weft/endpoint/transport"
	"weft/internal/config"
	"weft/internal/host/netif"
	"weft/internal/host/rdma"
	"weft/internal/host/sysroot"
	"weft/internal/wire"
)

// place is where a port is plugged in. It is read from sysfs when the port reports a change.
type place struct {
	settings *config.IB
	plane    string

	mu   sync.Mutex
	port rdma.Port // of which only the name counts
	// first is the address that the port began with, and gid the one that it had last.
	// Neither is valid until there has been one.
	first, gid   rdma.GID
	speedMbps    int
	partitionKey uint16
}

func newPlace(choice rdma.Choice, settings *config.IB) *place {
	return &place{
		port: choice.Port, settings: settings, plane: choice.Plane, first: choice.GID.GID, gid: choice.GID.GID,
		speedMbps: choice.RateMbps, partitionKey: rdma.PartitionKey(sysroot.Live, choice.Port, settings.PKeyIndex),
	}
}

// reread returns the port's address, or why it has none.
func (p *place) reread() (rdma.GID, error) {
	p.mu.Lock()
	first, port := p.first, p.port
	p.mu.Unlock()
	// A table has hundreds of files, and the engine must not wait for them.
	port = rdma.ReadPort(sysroot.Live, port.Device, port.Number)
	key := rdma.PartitionKey(sysroot.Live, port, p.settings.PKeyIndex)
	gid, err := rdma.FollowGID(sysroot.Live, port, *p.settings, first)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.partitionKey = key; port.State == rdma.Active {
		p.speedMbps = port.RateMbps
	}
	if err != nil {
		return rdma.GID{}, err
	}
	if p.gid = gid; !p.first.Addr.IsValid() {
		p.first = gid
	}
	return gid, nil
}

// rename follows a reset, after which the device may have another name.
func (p *place) rename(device string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.port.Device = device
}

func (p *place) lastPort() (port rdma.Port, partitionKey uint16) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.port, p.partitionKey
}

func (p *place) lastGID() rdma.GID {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.gid
}

// currentGID is for a new path, which may come before the event of a change.
func (r *rail) currentGID() (rdma.GID, error) {
	if last := r.place.lastGID(); last.Addr.IsValid() {
		port, _ := r.place.lastPort()
		if gid, err := rdma.FindGID(sysroot.Live, port, last); err == nil {
			return gid, nil
		}
	}
	gid, err := r.place.reread()
	if err != nil {
		return rdma.GID{}, fmt.Errorf("%s: %w", r.label, err)
	}
	return gid, nil
}

// Attachment implements transport.Locator.
func (r *rail) Attachment() (attachment wire.Attachment) {
	p := r.place
	if gid := p.lastGID(); gid.RoCEVersion == 0 {
		attachment.Address = gid.Subnet()
	} else {
		attachment = netif.RoCEAttachment(gid.Netdev, gid.Addr)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	// The kernel's limits on an interface's rate do not hold for RDMA.
	attachment.SpeedMbps, attachment.Plane, attachment.PartitionKey = p.speedMbps, p.plane, p.partitionKey
	return attachment
}

// Egress implements transport.Locator. Only RoCE v2 is routed by the kernel.
func (r *rail) Egress(peer netip.Addr) transport.Egress {
	if gid := r.place.lastGID(); gid.RoCEVersion == 2 {
		return netif.RoCEEgress(gid.Netdev, gid.Addr, peer)
	}
	return transport.Egress{}
}
