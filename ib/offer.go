package ib

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"net/netip"

	"weft/endpoint/transport"
	"weft/ib/verbs"
	"weft/internal/fault"
	"weft/internal/host/rdma"
	"weft/internal/sys"
)

// Queue pair numbers and packet numbers have 24 bits.
const numberLimit = 1 << 24

// offer is what the ends of a path exchange.
type offer struct {
	Pair verbs.PairNumber
	// PSN, the first packet sequence number, is random, so that late packets for a
	// destroyed pair do not fit the next one of its number.
	PSN         uint32
	GID         [16]byte
	ECE         verbs.ECE
	LID         uint16
	MTU         verbs.MTU
	NeedsGRH    bool
	RoCEVersion uint8 // zero on InfiniBand
	// The sender's classes hold for both ends, as in NCCL.
	ServiceLevel, TrafficClass uint8
}

// newOffer asks the port anew, as its MTU, LID and GID index can all change.
func (r *rail) newOffer(pair *verbs.Pair) (o offer, sourceIndex int, err error) {
	port, err := r.device.Port(r.port.Number)
	if err != nil {
		return offer{}, 0, err
	}
	gid, err := r.currentGID()
	if err != nil {
		return offer{}, 0, err
	}
	return offer{
		Pair: pair.Number, PSN: uint32(sys.RandomUint64() % numberLimit),
		GID: gid.Addr.As16(), LID: port.LID, MTU: port.MTU, NeedsGRH: port.NeedsGRH, RoCEVersion: uint8(gid.RoCEVersion),
	}, gid.Index, nil
}

func (o offer) encode() []byte {
	raw, _ := binary.Append(nil, binary.LittleEndian, o) // an offer has a fixed size
	return raw
}

func decodeOffer(raw []byte) (o offer, err error) {
	_, err = binary.Decode(raw, binary.LittleEndian, &o)
	if err != nil || o.Pair >= numberLimit || o.PSN >= numberLimit || !o.MTU.Valid() {
		return offer{}, fault.Remote.Errorf("the peer's offer of a verbs path is malformed")
	}
	return o, nil
}

func (o offer) address() netip.Addr { return netip.AddrFrom16(o.GID).Unmap() }

func (o offer) String() string {
	if o.RoCEVersion == 0 {
		return fmt.Sprintf("LID %d", o.LID)
	}
	return o.address().String()
}

// classes returns the service level and the traffic class that a sender offers.
func (r *rail) classes(spec transport.PathSpec) (serviceLevel, trafficClass uint8) {
	return firstSet(r.settings.SL, spec.TrafficClass), firstSet(r.settings.TC, spec.TrafficClass)
}

// destination says how to reach the remote end.
func (r *rail) destination(local, remote offer, sourceIndex int, sends bool) verbs.Destination {
	sender := remote
	if sends {
		sender = local
	}
	to := verbs.Destination{
		Pair: remote.Pair, PSN: remote.PSN, MTU: min(local.MTU, remote.MTU),
		GID: remote.GID, SourceIndex: sourceIndex,
		ServiceLevel: sender.ServiceLevel % 16,
	}
	if local.RoCEVersion != 0 {
		to.Global, to.TrafficClass = true, sender.TrafficClass
		if !sends {
			to.TrafficClass = firstSet(r.settings.FifoTC, int(to.TrafficClass))
		}
		return to
	}
	routed := !rdma.SameSubnet(local.GID, remote.GID)
	to.LID, to.Global = remote.LID, routed || local.NeedsGRH || remote.NeedsGRH
	if routed {
		to.LID = cmp.Or(rdma.FLID(remote.GID), remote.LID)
	}
	return to
}

// firstSet returns the first value that is not negative, or zero.
func firstSet(preferred, otherwise int) uint8 {
	if preferred >= 0 {
		return uint8(preferred)
	}
	return uint8(max(otherwise, 0))
}
