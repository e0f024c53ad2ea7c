package transport

import "time"

// DeliveryMeter is a Streamer whose pieces complete before they are delivered, as
// on a socket. The engine compares a device's rails by it. On a rail that does not
// stream it times the completions, so there a write should complete on delivery.
type DeliveryMeter interface {
	// Delivery may be called by any thread at any time. It is zero without a connection.
	Delivery() Delivery
}

// Delivery says how a path's bytes have fared.
type Delivery struct {
	// These are totals since the path opened.
	Acked                uint64
	Packets, Retransmits int
	// Busy is the time in which some bytes were not acknowledged, and WindowLimited
	// the part of it in which the receiver had no room.
	Busy, WindowLimited time.Duration

	// Pending is about how many bytes the network has yet to deliver.
	Pending int
	// RoundTrip is the recent mean, so it includes queues.
	RoundTrip time.Duration
}
