package tcp

import (
	"time"

	"weft/endpoint/transport"
)

// ackDelayMillis outlasts the 40 ms for which Linux may hold back the acknowledgement of one segment.
const ackDelayMillis = 60

// Delivery implements transport.DeliveryMeter. Before Linux 4.10 no time counts as busy,
// and so no rail as slow.
func (p *path) Delivery() transport.Delivery {
	c := p.metered.Load()
	if c == nil {
		return transport.Delivery{}
	}
	c.closing.RLock()
	defer c.closing.RUnlock()
	if c.closed {
		return transport.Delivery{}
	}
	info := c.fd.Info()
	delivery := transport.Delivery{
		Acked: info.Bytes_acked, Packets: int(info.Data_segs_out), Retransmits: int(info.Total_retrans),
		Busy:          time.Duration(info.Busy_time) * time.Microsecond,
		WindowLimited: time.Duration(info.Rwnd_limited) * time.Microsecond,
		RoundTrip:     time.Duration(info.Rtt) * time.Microsecond,
		Pending:       int(info.Notsent_bytes),
	}
	if mayHaveArrived := info.Unacked == 1 && info.Retransmits == 0 && info.Last_data_sent < ackDelayMillis; !mayHaveArrived {
		delivery.Pending += int(info.Unacked) * int(info.Snd_mss)
	}
	return delivery
}
