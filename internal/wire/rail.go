package wire

import "net/netip"

// MaxListedRails is the most rails in one end's terms: its device's, and its standbys.
const MaxListedRails = 48

// Attachment says where a rail is plugged in. A zero field is not known.
type Attachment struct {
	// Address is what a peer dials, with the length of its subnet and no zone.
	Address netip.Prefix `json:"address,omitzero"`
	// SpeedMbps is the link's, or less if the host limits the rate.
	SpeedMbps int `json:"speed,omitempty"`
	MTU       int `json:"mtu,omitempty"`
	// Plane is the user's name for the rail's network. Different planes are not joined.
	Plane string `json:"plane,omitempty"`
	// PartitionKey is InfiniBand's, with its membership bit.
	PartitionKey uint16 `json:"pkey,omitempty"`
	// DefaultRoute says that the host's default route leaves here, as by a management NIC.
	DefaultRoute bool `json:"defaultRoute,omitempty"`
}

// Rail describes one rail to the other end of a comm.
type Rail struct {
	Name string `json:"name"`
	// Transport is equal on rails that can talk to each other.
	Transport string `json:"transport"`
	Attachment
	Down bool `json:"down,omitempty"`
}
