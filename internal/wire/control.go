package wire

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"

	"weft/internal/fault"
	"weft/internal/sys"
)

// Limits on one frame of the control channel.
const (
	// MaxHello bounds what is read from a peer that has proved nothing yet.
	MaxHello = 2 << 10
	// MaxFrame holds the largest small message in base64, twice over.
	MaxFrame = 256 << 10
)

// Hello is the first frame each way on a control connection.
type Hello struct {
	Identity
	// Secret and Listener come from the handle; only the dialer sends them. With no
	// Listener, the handle's own process dials, to restore a session with its caller.
	Secret   sys.Secret `json:"secret,omitzero"`
	Listener uint64     `json:"listener,omitempty"`
	// Session is the dialer's name for the messages that the connection carries.
	// Several connections may carry the same ones. Resumes says that one has.
	Session uint64 `json:"session,omitempty"`
	Resumes bool   `json:"resumes,omitempty"`
	// Addresses is everywhere that the process listens.
	Addresses []netip.AddrPort `json:"addresses,omitempty"`
}

// Message is one frame of a comm's conversation. It holds one thing.
//
//	sender                          receiver
//	Open          ->
//	              <-                Opened
//	Dial          ->                             once for each path
//	              <-                Answer
//	Drop         <->                Drop         a bulk path is given up
//	Ping          ->                             is the process awake?
//	              <-                Pong
//	              <-                Trouble      a path has failed
//	Reset         ->
//	              <-                Resume       then Dial again
//	              <-                Rails        a link has come up
//	Stall         ->                             for the receiver's log
//	Leftover...   ->                             sends that are done but not acknowledged
//	Close        <->                Close        whoever starts, the other answers
type Message struct {
	// Seq numbers a session's frames from 1, and Ack is the last one received.
	Seq  uint64 `json:"seq,omitempty"`
	Ack  uint64 `json:"ack,omitempty"`
	Comm uint64 `json:"comm,omitempty"`

	Open     *Open   `json:"open,omitempty"`
	Opened   *Terms  `json:"opened,omitempty"`
	Dial     *Dial   `json:"dial,omitempty"`
	Answer   *Answer `json:"answer,omitempty"`
	Drop     *Drop   `json:"drop,omitempty"`
	Ping     bool    `json:"ping,omitempty"`
	Pong     bool    `json:"pong,omitempty"`
	Trouble  *Drop   `json:"trouble,omitempty"`
	Reset    *Reset  `json:"reset,omitempty"`
	Resume   *Resume `json:"resume,omitempty"`
	Rails    []Rail  `json:"rails,omitempty"`
	Stall    string  `json:"stall,omitempty"`
	Leftover []byte  `json:"leftover,omitempty"`
	Close    *Close  `json:"close,omitempty"`
	// Piece makes Leftover a part of a large send. Otherwise it is a small message.
	Piece *Piece `json:"piece,omitempty"`
	// Addresses replaces those of the process's hello. It belongs to no comm.
	Addresses []netip.AddrPort `json:"addresses,omitempty"`
	// Note belongs to no comm either: the ranks compare notes when a job stands still. More says that the next Note continues it.
	Note []byte `json:"note,omitempty"`
	More bool   `json:"more,omitempty"`
}

// Open asks a listener for its comm.
type Open struct {
	Listener     uint64 `json:"listener"`
	TrafficClass int    `json:"trafficClass"`
	// Refusal is why the sender may not connect. It calls only so that the listener does not wait.
	Refusal string `json:"refusal,omitempty"`
	Terms
}

// Terms is what one end of a comm can do.
type Terms struct {
	// SmallLimit is the largest payload that may travel without a grant, or NoSmall.
	SmallLimit int  `json:"smallLimit"`
	Workers    int  `json:"workers"`
	Failover   bool `json:"failover"`
	// Grouped says that the device has promised NCCL grouped receives, so large sends need grants.
	Grouped bool `json:"grouped,omitempty"`
	// Rails lists the device's rails, which number DeviceRails, then its standbys.
	Rails       []Rail `json:"rails"`
	DeviceRails int    `json:"deviceRails"`
	// Site is the handle's.
	Site uint64 `json:"site,omitempty"`
	// Protocols names those of NCCL's that the rank runs. The two ends' must be equal.
	Protocols string `json:"protocols,omitempty"`
	// Tuning describes what else must be equal, where weft has presets for the host.
	Tuning string `json:"tuning,omitempty"`
	// Process is who speaks, for weft top.
	Process Process `json:"process,omitzero"`
}

// Dial asks for a path.
type Dial struct {
	Epoch   uint32 `json:"epoch"`
	Path    uint32 `json:"path"` // the sender's number for it
	Primary bool   `json:"primary,omitempty"`
	// Whole says that a primary path has no bulk path beside it, and no small message to repeat.
	Whole bool `json:"whole,omitempty"`
	// Probe says that the path only shows whether its route works.
	Probe bool  `json:"probe,omitempty"`
	Rail  uint8 `json:"rail"` // a place in the receiver's terms
	// From names the sender's rail, for the receiver's figures.
	From string `json:"from,omitempty"`
	// Standby says that either end of the path is on a standby.
	Standby bool `json:"standby,omitempty"`
	// Worker counts from 1; zero asks for the lane that NCCL's threads poll.
	Worker uint8  `json:"worker,omitempty"`
	Offer  []byte `json:"offer"`
	// Timeout is how long the receiver may take to find the sender's NIC.
	Timeout time.Duration `json:"timeout,omitempty"`
}

// Answer gives the receiver's end of a path.
type Answer struct {
	Path   uint32 `json:"path"`
	Target uint8  `json:"target"` // which of a grant's targets this path writes to
	Offer  []byte `json:"offer"`
}

// Drop names a path that is given up.
type Drop struct {
	Path  uint32 `json:"path"`
	Cause string `json:"cause,omitempty"`
	// Permanent says that the same route would fail again.
	Permanent bool `json:"permanent,omitempty"`
	// Unreached says that the network kept the path from coming up.
	Unreached bool `json:"unreached,omitempty"`
}

// Reset has the receiver fence every path of the comm.
type Reset struct {
	Epoch uint32 `json:"epoch"` // counts the resets
}

// Resume says what the receiver holds, now that nothing more can land.
type Resume struct {
	Epoch uint32 `json:"epoch"`
	// Received and Released are an AckMsg's.
	Received uint32 `json:"received"`
	Released uint32 `json:"released"`
	Receives
	// LinksDown lists its rails that have no link, by their places in its terms.
	LinksDown []int `json:"linksDown,omitempty"`
	// Unfit says, by those places, why a standby cannot serve the comm.
	Unfit map[int]string `json:"unfit,omitempty"`
}

// Close ends a comm.
type Close struct {
	Fault *Fault `json:"fault,omitempty"`
	Receives
}

// Receives tells the sender which of its large sends have arrived: those whose
// receives were posted and are not unfinished.
type Receives struct {
	Unfinished []Key `json:"unfinished,omitempty"`
	// Next is the next receive of the tag that is streamed, once a piece has come.
	Next *Key `json:"next,omitempty"`
}

// IsUnfinished reports whether the receive is posted and not filled.
func (r *Receives) IsUnfinished(key Key) bool { return slices.Contains(r.Unfinished, key) }

// WasPosted reports whether the receive of a streamed send has ever been posted.
func (r *Receives) WasPosted(key Key) bool {
	return r.Next != nil && key.Tag == r.Next.Tag && Before(key.Seq, r.Next.Seq)
}

// Fault is an error as told to the peer.
type Fault struct {
	Kind  fault.Kind `json:"kind"`
	Cause string     `json:"cause"`
}

// Frame is what may be sent on a control connection.
type Frame interface{ Hello | Message }

// AppendFrame appends a frame: a 32-bit length, then JSON.
func AppendFrame[F Frame](to []byte, frame *F) []byte {
	body, _ := json.Marshal(frame) // plain structs always marshal
	return append(order.AppendUint32(to, uint32(len(body))), body...)
}

// ReadFrame reads one frame of at most limit bytes.
func ReadFrame[F Frame](from io.Reader, limit uint32) (*F, error) {
	var prefix [4]byte
	if _, err := io.ReadFull(from, prefix[:]); err != nil {
		return nil, err
	}
	size := order.Uint32(prefix[:])
	if size > limit {
		return nil, fmt.Errorf("control message of %d bytes, over the limit of %d", size, limit)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(from, body); err != nil {
		return nil, err
	}
	frame := new(F)
	if err := json.Unmarshal(body, frame); err != nil {
		return nil, fmt.Errorf("malformed control message: %w", err)
	}
	return frame, nil
}
