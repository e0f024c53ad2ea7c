package bench

import (
	"fmt"
	"net/netip"
	"time"

	"weft/internal/tool/nccl"
)

const (
	inFlight = 8       // messages of a stream, as many as NCCL keeps
	maxCount = 1 << 22 // messages of a batch
	maxIdle  = time.Minute

	hangTimeout = 30 * time.Second
	slowestRate = 1e6 // bytes a second, below which a first batch counts as hung
)

type step string

// The steps of a turn, in order.
const (
	stepStart   step = "start"
	stepConnect step = "connect"
	stepBatch   step = "batch"
	stepIdle    step = "idle"
	stepFinish  step = "finish"

	stepLeave step = "leave" // after the last turn, to the other machine
)

func (s step) mayFollow(previous step) bool {
	return (s == stepStart) == (previous == stepFinish) && (s == stepConnect) == (previous == stepStart)
}

// request is one step for a rank. It may come from the network, so it names no file and no address.
type request struct {
	Step      step          `json:"step"`
	Contender int           `json:"contender,omitzero"`
	Handle    []byte        `json:"handle,omitzero"`
	Batch     batch         `json:"batch,omitzero"`
	Idle      time.Duration `json:"idle,omitzero"`
}

// batch is a run of round trips, or a stream from rank 0 to rank 1.
type batch struct {
	Stream bool   `json:"stream"`
	Size   int    `json:"size"`
	Count  int    `json:"count"`
	Seed   uint64 `json:"seed"`
	Warm   bool   `json:"warm"` // not the first of its size
}

// slots is the number of buffers that the batch cycles through.
func (b batch) slots() int {
	if b.Stream {
		return inFlight
	}
	return 1
}

func (req request) validate(contenders int) error {
	valid := false
	switch req.Step {
	case stepStart:
		valid = req.Contender >= 0 && req.Contender < contenders
	case stepConnect:
		valid = len(req.Handle) == nccl.HandleSize
	case stepBatch:
		b := req.Batch
		valid = b.Size > 0 && b.Size <= maxSize && b.Count >= b.slots() && b.Count <= maxCount
	case stepIdle:
		valid = req.Idle > 0 && req.Idle <= maxIdle
	case stepFinish:
		valid = true
	}
	if !valid {
		return fmt.Errorf("refused a malformed %.20q request", req.Step)
	}
	return nil
}

// timeLimit is when a rank counts as hung. Batches are sized to take milliseconds, unless one pass over their
// buffers takes longer.
func (req request) timeLimit() time.Duration {
	onePass := time.Duration(req.Batch.Size*req.Batch.slots()/slowestRate) * time.Second
	return hangTimeout + req.Idle + onePass
}

type reply struct {
	Error   string        `json:"error,omitzero"`
	Name    string        `json:"name,omitzero"`
	Device  string        `json:"device,omitzero"`
	Handle  []byte        `json:"handle,omitzero"`
	Elapsed time.Duration `json:"elapsed,omitzero"`
	CPU     time.Duration `json:"cpu,omitzero"`
	// Detour is the first sign that the traffic does not take the device's own NICs.
	Detour string `json:"detour,omitzero"`
}

// setup is a machine's first message to its rank process, in place of the start request.
type setup struct {
	Rank    int           `json:"rank"`
	Library string        `json:"library"` // empty for the socket
	Device  string        `json:"device"`
	Route   route         `json:"route"`
	Pause   time.Duration `json:"pause,omitzero"`
}

// route holds the addresses between which the socket runs.
type route struct {
	Local netip.Addr `json:"local"`
	Peer  netip.Addr `json:"peer"`
}

func (r route) oneMachine() bool { return r.Peer.IsLoopback() || r.Peer == r.Local }
