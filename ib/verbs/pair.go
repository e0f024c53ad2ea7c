package verbs

// #include "binding.h"
import "C"

import "errors"

// PairNumber names a queue pair on its device, until it is destroyed.
type PairNumber uint32

// Pair is a reliable-connected queue pair.
type Pair struct {
	Number PairNumber

	raw  *C.struct_ibv_qp
	port C.uint8_t
}

// PairSpec says how to make a Pair.
type PairSpec struct {
	// Owner comes back in the pair's asynchronous events.
	Owner           uint32
	Port, PKeyIndex int
	Access          Access
	Completions     *CompletionQueue
	// Shared may be zero; then the pair has room for Receives of its own.
	Shared                  ReceiveQueue
	Sends, Receives, Inline int
}

// NewPair makes a queue pair, ready to be connected.
func (d *Device) NewPair(spec PairSpec) (*Pair, error) {
	wanted := C.struct_ibv_qp_init_attr{
		send_cq: spec.Completions.raw, recv_cq: spec.Completions.raw, srq: spec.Shared.shared, qp_type: C.IBV_QPT_RC,
		cap: C.struct_ibv_qp_cap{max_send_wr: C.uint32_t(spec.Sends), max_send_sge: 1, max_inline_data: C.uint32_t(spec.Inline)},
	}
	if wanted.srq == nil {
		wanted.cap.max_recv_wr, wanted.cap.max_recv_sge = C.uint32_t(max(spec.Receives, 1)), 1
	}
	raw, errno := C.weft_ibv_create_qp(d.domain, &wanted, C.uint32_t(spec.Owner)) //nolint:gocritic // it sees cgo's generated check
	if raw == nil {
		return nil, refused("ibv_create_qp", errno)
	}
	p := &Pair{PairNumber(raw.qp_num), raw, C.uint8_t(spec.Port)}
	if err := p.modify("INIT", C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_ACCESS_FLAGS, C.struct_ibv_qp_attr{
		qp_state: C.IBV_QPS_INIT, pkey_index: C.uint16_t(spec.PKeyIndex), port_num: p.port, qp_access_flags: C.uint(spec.Access),
	}); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return p, nil
}

func (p *Pair) modify(state string, mask C.int, attributes C.struct_ibv_qp_attr) error {
	return check("ibv_modify_qp to "+state, C.weft_ibv_modify_qp(p.raw, &attributes, mask|C.IBV_QP_STATE))
}

// Destination is the other end of a pair, and the way there.
type Destination struct {
	Pair         PairNumber
	PSN          uint32
	MTU          MTU
	LID          uint16
	ServiceLevel uint8

	// The rest counts only if Global is set.
	Global       bool
	GID          [16]byte
	SourceIndex  int
	TrafficClass uint8
}

// ToRTR makes the pair ready to receive. On RoCE it waits up to a second for the
// peer's Ethernet address.
func (p *Pair) ToRTR(from Destination) error {
	// A peer that found no receive posted tries again after 0.08 ms.
	const notReadyDelay = 6
	attributes := C.struct_ibv_qp_attr{
		qp_state: C.IBV_QPS_RTR, path_mtu: C.enum_ibv_mtu(from.MTU), dest_qp_num: C.uint32_t(from.Pair),
		rq_psn: C.uint32_t(from.PSN), max_dest_rd_atomic: 1, min_rnr_timer: notReadyDelay,
		ah_attr: C.struct_ibv_ah_attr{dlid: C.uint16_t(from.LID), sl: C.uint8_t(from.ServiceLevel), port_num: p.port},
	}
	if from.Global {
		attributes.ah_attr.is_global = 1
		attributes.ah_attr.grh = C.struct_ibv_global_route{
			dgid: from.GID, sgid_index: C.uint8_t(from.SourceIndex), hop_limit: 255, traffic_class: C.uint8_t(from.TrafficClass),
		}
	}
	return p.modify("RTR", C.IBV_QP_AV|C.IBV_QP_PATH_MTU|C.IBV_QP_DEST_QPN|C.IBV_QP_RQ_PSN|
		C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER, attributes)
}

// ToRTS makes the pair ready to send. It waits for ever for a peer that has no
// receive posted, as that one may only be stopped.
func (p *Pair) ToRTS(psn uint32, timeoutExponent, retries int) error {
	const forever = 7
	return p.modify("RTS", C.IBV_QP_SQ_PSN|C.IBV_QP_TIMEOUT|C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY|C.IBV_QP_MAX_QP_RD_ATOMIC,
		C.struct_ibv_qp_attr{
			qp_state: C.IBV_QPS_RTS, sq_psn: C.uint32_t(psn),
			timeout: C.uint8_t(timeoutExponent), retry_cnt: C.uint8_t(retries), rnr_retry: forever, max_rd_atomic: 1,
		})
}

// ToError puts the pair in the error state, which flushes its work.
func (p *Pair) ToError() error {
	return p.modify("ERR", 0, C.struct_ibv_qp_attr{qp_state: C.IBV_QPS_ERR})
}

// Close destroys the pair. Providers may discard its unpolled completions.
func (p *Pair) Close() error { return check("ibv_destroy_qp", C.weft_ibv_destroy_qp(p.raw)) }

// ECE is a vendor's options for enhanced connection establishment.
type ECE struct{ Vendor, Options uint32 }

// ECE returns the options on offer or, once connected, those in effect.
func (p *Pair) ECE() (ECE, error) {
	var raw C.struct_weft_ece
	err := check("ibv_query_ece", C.weft_ibv_query_ece(p.raw, &raw))
	return ECE{uint32(raw.vendor), uint32(raw.options)}, err
}

// SetECE precedes ToRTR.
func (p *Pair) SetECE(ece ECE) error {
	return check("ibv_set_ece", C.weft_ibv_set_ece(p.raw, &C.struct_weft_ece{vendor: C.uint32_t(ece.Vendor), options: C.uint32_t(ece.Options)}))
}
