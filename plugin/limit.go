package plugin

import "weft/internal/fault"

// maxComms bounds the listen, send and receive comms of a process together. No
// job needs as many, and a host has no more ports to dial one peer from.
const maxComms = 1 << 16

func (p *Plugin) checkRoomForComm() error {
	if p.listeners.Len()+p.senders.Len()+p.receivers.Len() < maxComms {
		return nil
	}
	return fault.Usage.Errorf("this process on %s has %d comms open, which is weft's limit. "+
		"Destroy the communicators that it no longer uses, or lower NCCL_MAX_NCHANNELS", hostname(), maxComms)
}
