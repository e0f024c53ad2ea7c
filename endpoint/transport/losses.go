package transport

import "sync"

// LossCounter is a Path on a TCP socket.
type LossCounter interface {
	// TakeLosses returns the packets sent since it was last called on any path of that socket,
	// and how many were retransmits. It may be called by any thread at any time.
	TakeLosses() (packets, retransmits int)
}

// LossCounts turns a socket's totals, which wrap, into what TakeLosses returns.
type LossCounts struct {
	mu                   sync.Mutex
	packets, retransmits uint32
}

// Advance passes over totals that are older than the last.
func (c *LossCounts) Advance(packets, retransmits uint32) (morePackets, moreRetransmits int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	morePackets, moreRetransmits = int(int32(packets-c.packets)), int(int32(retransmits-c.retransmits))
	if morePackets <= 0 || moreRetransmits < 0 {
		return 0, 0
	}
	c.packets, c.retransmits = packets, retransmits
	return morePackets, moreRetransmits
}
