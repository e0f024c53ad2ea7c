package wire

// Most AckMsgs name one tag, one rail, and sequences that follow each other. Those travel
// as a run, which is half as long, so that a NIC takes several grants inline.
//
//	0 kind | 1 buffer of the first grant | 2 done count | 3 grant count | 4 received | 8 released
//	12 tag | 16 sequence of the first done | 20 sequence of the first grant
//	grant: 0 address | 8 key | 12 size

import (
	"fmt"
	"math"
)

const (
	runHeaderSize = 24
	runGrantSize  = 16
)

func runSize(grants int) int { return runHeaderSize + grants*runGrantSize }

// run is the start of each count in a run.
type run struct {
	tag         int32
	done, grant uint32
	buffer      uint8
}

func (u run) doneKey(i int) Key { return Key{u.tag, u.done + uint32(i)} }

func (u run) grantKey(i int) Key { return Key{u.tag, u.grant + uint32(i)} }

func (r *AckMsg) asRun() (u run, isRun bool) {
	if r.Targets != 1 || r.Unposted != 0 {
		return u, false
	}
	if len(r.Done) > 0 {
		u.tag, u.done = r.Done[0].Tag, r.Done[0].Seq
	}
	if len(r.Grants) > 0 {
		first := &r.Grants[0]
		u.tag, u.grant, u.buffer = first.Key.Tag, first.Key.Seq, first.Buffer
	}
	for i, key := range r.Done {
		if key != u.doneKey(i) {
			return u, false
		}
	}
	for i := range r.Grants {
		if g := &r.Grants[i]; g.Key != u.grantKey(i) || g.Buffer != u.buffer+uint8(i) || g.Targets[0].Key > math.MaxUint32 {
			return u, false
		}
	}
	return u, true
}

func (r *AckMsg) encodeRun(u run, to []byte) []byte {
	to = to[:runSize(len(r.Grants))]
	to[0], to[1], to[2], to[3] = byte(kindRun), u.buffer, byte(len(r.Done)), byte(len(r.Grants))
	for i, word := range [...]uint32{r.Received, r.Released, uint32(u.tag), u.done, u.grant} {
		order.PutUint32(to[4+4*i:], word)
	}
	for i := range r.Grants {
		grant, rest := &r.Grants[i], to[runSize(i):]
		order.PutUint64(rest, grant.Targets[0].Address)
		order.PutUint32(rest[8:], uint32(grant.Targets[0].Key))
		order.PutUint32(rest[12:], grant.Size)
	}
	return to
}

func (r *AckMsg) decodeRun(from []byte) error {
	done, grants := int(from[2]), int(from[3])
	if len(from) != runSize(grants) {
		return fmt.Errorf("acknowledgement of %d bytes with a run of %d grants", len(from), grants)
	}
	u := run{tag: int32(order.Uint32(from[12:])), done: order.Uint32(from[16:]), grant: order.Uint32(from[20:]), buffer: from[1]}
	r.Unposted, r.Targets = 0, 1
	for i := range done {
		r.Done = append(r.Done, u.doneKey(i))
	}
	for i := range grants {
		r.Grants = append(r.Grants, Grant{})
		grant, rest := &r.Grants[i], from[runSize(i):]
		grant.Key, grant.Size, grant.Buffer = u.grantKey(i), order.Uint32(rest[12:]), u.buffer+uint8(i)
		grant.Targets[0] = Target{Address: order.Uint64(rest), Key: uint64(order.Uint32(rest[8:]))}
	}
	return nil
}
