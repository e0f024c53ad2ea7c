package memnet

// Where rails are plugged in, and which of them the cables join.

import (
	"net/netip"

	"weft/endpoint/transport"
	"weft/internal/wire"
)

// SetAttachment sets what the rail says of its place from now on.
func (r *Rail) SetAttachment(attachment wire.Attachment) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.attachment = attachment
}

// Attachment implements transport.Locator.
func (r *Rail) Attachment() wire.Attachment {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	return r.attachment
}

// SetEgress sets what the rail says of the kernel's routes. It moves no packet.
func (r *Rail) SetEgress(egress func(peer netip.Addr) transport.Egress) {
	r.network.mu.Lock()
	defer r.network.mu.Unlock()
	r.egress = egress
}

// Egress implements transport.Locator.
func (r *Rail) Egress(peer netip.Addr) transport.Egress {
	r.network.mu.Lock()
	egress := r.egress
	r.network.mu.Unlock()
	if egress == nil {
		return transport.Egress{}
	}
	return egress(peer)
}

// SetReach says which rails are joined, on a stepped network. Until then all are. Nobody
// is told of a packet between others: it is held back, as by Silence. reaches is
// called with the network locked, so it may ask a rail only for its Info.
func (n *Network) SetReach(reaches func(from, to *Rail) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reaches = reaches
}

// passes reports whether a packet would get from one rail to the other now.
func (n *Network) passes(from, to *Rail) bool {
	return !from.mute && !to.deaf && (n.reaches == nil || n.reaches(from, to))
}
