package strict

import (
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"time"
)

const boardVariable = "STRICT_BOARD"

// Board is a file that one process's layer shares with the test.
type Board struct{ path string }

// Counts is what the layer has seen. It starts struct board in src/layer.h.
type Counts struct {
	EndpointsOpened, EndpointsOpen uint64
	RegionsOpen                    uint64
	GPURegions, DMABufRegions      uint64 // ever made
	Flushes                        uint64
	Reordered                      uint64 // completions that overtook another
}

// order is the rest of struct board.
type order struct{ OnArrival, OnRead, MinLength, DelayMS, Kind uint64 }

// FaultKind is what happens to a completion.
type FaultKind uint64

// The kinds of fault.
const (
	Drop FaultKind = iota + 1
	Double
	Delay
	Fail // it becomes an error entry
)

// Fault strikes the next completion that fits it.
type Fault struct {
	Kind FaultKind
	// OnArrival picks a receive or an incoming write, instead of a send or write.
	OnArrival bool
	// OnRead picks a flush's read.
	OnRead    bool
	MinLength int
	Delay     time.Duration
}

// NewBoard makes a board in a directory of its own.
func NewBoard(directory string) (Board, error) {
	b := Board{filepath.Join(directory, "board")}
	return b, os.WriteFile(b.path, make([]byte, binary.Size(Counts{})+binary.Size(order{})), 0o600)
}

// OwnBoard is the board that this process was given.
func OwnBoard() Board { return Board{os.Getenv(boardVariable)} }

// Env is the setting that gives a process the board.
func (b Board) Env() string { return boardVariable + "=" + b.path }

// Counts reads the board.
func (b Board) Counts() (counts Counts, err error) {
	raw, err := os.ReadFile(b.path)
	if err == nil {
		_, err = binary.Decode(raw, binary.NativeEndian, &counts)
	}
	return counts, err
}

// Order arms a fault.
func (b Board) Order(f Fault) error {
	o := order{MinLength: uint64(f.MinLength), DelayMS: uint64(f.Delay.Milliseconds())}
	if f.OnArrival {
		o.OnArrival = 1
	}
	if f.OnRead {
		o.OnRead = 1
	}
	terms := b.write(o) // before the kind, which arms it
	o.Kind = uint64(f.Kind)
	return errors.Join(terms, b.write(o))
}

// Struck reports whether the fault that was ordered has met its completion.
func (b Board) Struck() (bool, error) {
	var whole struct {
		Counts Counts
		Order  order
	}
	raw, err := os.ReadFile(b.path)
	if err == nil {
		_, err = binary.Decode(raw, binary.NativeEndian, &whole)
	}
	return whole.Order.Kind == 0, err
}

func (b Board) write(o order) error {
	file, err := os.OpenFile(b.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	raw, _ := binary.Append(nil, binary.NativeEndian, o) // an order has a fixed size
	_, err = file.WriteAt(raw, int64(binary.Size(Counts{})))
	return errors.Join(err, file.Close())
}
