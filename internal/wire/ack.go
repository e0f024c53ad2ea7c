package wire

import "fmt"

const (
	// MaxRails is the most rails that one comm can receive on.
	MaxRails = 8
	// MaxAckMsg is the longest AckMsg. Every back end carries messages this long.
	MaxAckMsg = 1 << 10

	keySize    = 8
	grantSize  = 16
	targetSize = 16
)

// Target is where a buffer starts, as one rail's remote writes name it.
type Target struct{ Address, Key uint64 }

// Grant is the receiver's word that a buffer is posted.
type Grant struct {
	Key     Key
	Size    uint32
	Buffer  uint8 // names it in the IDs of its pieces
	Targets [MaxRails]Target
}

// AckMsg is the one message from receiver to sender. Its counters run from the
// comm's start and wrap, so they may overtake each other. run.go has its short form.
//
//	0 kind | 1 targets per grant | 2 done count | 3 grant count | 4 received | 8 released | 12 unposted
//	done:  0 tag | 4 sequence
//	grant: 0 tag | 4 sequence | 8 size | 12 buffer | 16 (address, key)...
type AckMsg struct {
	Received uint32 // small messages that the receiver holds or has delivered
	Released uint32 // credit of those delivered
	// Unposted, unless zero, says that pieces wait for receive number Unposted-1 to be posted.
	Unposted uint32
	Targets  int
	Done     []Key // large sends that have landed whole
	Grants   []Grant
}

// Room returns how much space Encode may need.
func (r *AckMsg) Room() int {
	return max(ackSize(r.Targets, len(r.Done), len(r.Grants)), runHeaderSize)
}

// HasRoom reports whether one more entry of either kind would fit.
func (r *AckMsg) HasRoom() bool {
	return ackSize(r.Targets, len(r.Done), len(r.Grants)+1) <= MaxAckMsg
}

func ackSize(targets, done, grants int) int {
	return HeaderSize + done*keySize + grants*(grantSize+targets*targetSize)
}

// Encode writes the message at the start of to and returns the part used.
func (r *AckMsg) Encode(to []byte) []byte {
	if u, isRun := r.asRun(); isRun {
		return r.encodeRun(u, to)
	}
	to = to[:ackSize(r.Targets, len(r.Done), len(r.Grants))]
	to[0], to[1], to[2], to[3] = byte(kindAck), byte(r.Targets), byte(len(r.Done)), byte(len(r.Grants))
	order.PutUint32(to[4:], r.Received)
	order.PutUint32(to[8:], r.Released)
	order.PutUint32(to[12:], r.Unposted)
	rest := to[HeaderSize:]
	for _, key := range r.Done {
		key.put(rest)
		rest = rest[keySize:]
	}
	for i := range r.Grants {
		grant := &r.Grants[i]
		grant.Key.put(rest)
		order.PutUint32(rest[8:], grant.Size)
		order.PutUint32(rest[12:], uint32(grant.Buffer))
		rest = rest[grantSize:]
		for _, target := range grant.Targets[:r.Targets] {
			order.PutUint64(rest, target.Address)
			order.PutUint64(rest[8:], target.Key)
			rest = rest[targetSize:]
		}
	}
	return to
}

// Decode reads the message, reusing r's slices.
func (r *AckMsg) Decode(from []byte) error {
	if len(from) < HeaderSize || len(from) > MaxAckMsg || Kind(from[0]) != kindAck && Kind(from[0]) != kindRun {
		return fmt.Errorf("data message of %d bytes that is no acknowledgement", len(from))
	}
	r.Received, r.Released, r.Done, r.Grants = order.Uint32(from[4:]), order.Uint32(from[8:]), r.Done[:0], r.Grants[:0]
	if Kind(from[0]) == kindRun {
		return r.decodeRun(from)
	}
	targets, done, grants := int(from[1]), int(from[2]), int(from[3])
	if targets > MaxRails || len(from) != ackSize(targets, done, grants) {
		return fmt.Errorf("acknowledgement of %d bytes with %d keys and %d grants on %d rails", len(from), done, grants, targets)
	}
	r.Unposted, r.Targets = order.Uint32(from[12:]), targets
	rest := from[HeaderSize:]
	for range done {
		r.Done = append(r.Done, readKey(rest))
		rest = rest[keySize:]
	}
	for i := range grants {
		r.Grants = append(r.Grants, Grant{})
		grant := &r.Grants[i] // in place; a literal would be built and then copied
		grant.Key, grant.Size, grant.Buffer = readKey(rest), order.Uint32(rest[8:]), rest[12]
		rest = rest[grantSize:]
		for rail := range targets {
			grant.Targets[rail] = Target{Address: order.Uint64(rest), Key: order.Uint64(rest[8:])}
			rest = rest[targetSize:]
		}
	}
	return nil
}
