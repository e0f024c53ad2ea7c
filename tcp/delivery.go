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
	info, _ := p.metered.Load().info()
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

// TakeLosses implements transport.LossCounter.
func (p *path) TakeLosses() (packets, retransmits int) {
	c := p.metered.Load()
	if info, found := c.info(); found {
		return c.losses.Advance(info.Data_segs_out, info.Total_retrans)
	}
	return 0, 0
}
