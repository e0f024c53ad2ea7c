package harness

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"time"
)

const stateVariable = "STRICT_STATE"

// StrictState is a file that one process's layer shares with the test.
type StrictState struct{ path string }

// StrictCounts is what the layer has seen. It starts struct shared_state in testdata/strict/layer.h.
type StrictCounts struct {
	EndpointsOpened, EndpointsOpen uint64
	RegionsOpen                    uint64
	GPURegions, DMABufRegions      uint64 // ever made
	Flushes                        uint64
	Reordered                      uint64 // completions that overtook another
	CUDACalls                      uint64 // transfers for which the provider would call CUDA
	Unexpected                     uint64 // messages from an endpoint to itself that left before their receive was posted
}

// faultRecord is the rest of struct shared_state.
type faultRecord struct{ OnArrival, OnRead, MinLength, DelayMS, Kind uint64 }

// CompletionFaultKind is what happens to a completion.
type CompletionFaultKind uint64

// The kinds of fault.
const (
	DropCompletion CompletionFaultKind = iota + 1
	DoubleCompletion
	DelayCompletion
	FailCompletion // it becomes an error entry
)

// CompletionFault happens to the next completion that fits it.
type CompletionFault struct {
	Kind CompletionFaultKind
	// OnArrival picks a receive or an incoming write, instead of a send or write.
	OnArrival bool
	// OnRead picks a flush's read.
	OnRead    bool
	MinLength int
	Delay     time.Duration
}

// NewStrictState makes a state file in a directory of its own.
func NewStrictState(directory string) (StrictState, error) {
	s := StrictState{filepath.Join(directory, "state")}
	return s, os.WriteFile(s.path, make([]byte, binary.Size(StrictCounts{})+binary.Size(faultRecord{})), 0o600)
}

// OwnStrictState is the state file that this process was given.
func OwnStrictState() StrictState { return StrictState{os.Getenv(stateVariable)} }

// Env is the setting that gives a process the state file.
func (s StrictState) Env() string { return stateVariable + "=" + s.path }

// Counts reads the state file.
func (s StrictState) Counts() (counts StrictCounts, err error) {
	raw, err := os.ReadFile(s.path)
	if err == nil {
		_, err = binary.Decode(raw, binary.NativeEndian, &counts)
	}
	return counts, err
}

// Inject arms a fault.
func (s StrictState) Inject(f CompletionFault) error {
	record := faultRecord{MinLength: uint64(f.MinLength), DelayMS: uint64(f.Delay.Milliseconds())}
	if f.OnArrival {
		record.OnArrival = 1
	}
	if f.OnRead {
		record.OnRead = 1
	}
	terms := s.write(record) // before the kind, which arms it
	record.Kind = uint64(f.Kind)
	return errors.Join(terms, s.write(record))
}

// FaultHappened reports whether the fault that was injected has met its completion.
func (s StrictState) FaultHappened() (bool, error) {
	var whole struct {
		Counts StrictCounts
		Fault  faultRecord
	}
	raw, err := os.ReadFile(s.path)
	if err == nil {
		_, err = binary.Decode(raw, binary.NativeEndian, &whole)
	}
	return whole.Fault.Kind == 0, err
}

func (s StrictState) write(record faultRecord) error {
	file, err := os.OpenFile(s.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	raw, _ := binary.Append(nil, binary.NativeEndian, record) // the record has a fixed size
	_, err = file.WriteAt(raw, int64(binary.Size(StrictCounts{})))
	return errors.Join(err, file.Close())
}
