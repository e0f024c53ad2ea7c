package mr

import (
	"iter"
	"slices"
)

// Buffer is one use of a registration by one comm.
type Buffer struct {
	*Registration
	// Name is NCCL's handle for it. The comm's lock guards it.
	Name uint64
}

// Buffers is one comm's memory, and what the comm has learnt about that memory
// on standbys. The comm's lock guards it. The zero value is empty.
type Buffers struct {
	all      []*Buffer
	pinnedOn []*Rail
	refusals map[*Rail]error
}

// Add takes a new buffer.
func (s *Buffers) Add(b *Buffer) { s.all = append(s.all, b) }

// Remove reports whether b was there.
func (s *Buffers) Remove(b *Buffer) bool {
	i := slices.Index(s.all, b)
	if i >= 0 {
		s.all = slices.Delete(s.all, i, i+1)
	}
	return i >= 0
}

// All yields the buffers, oldest first.
func (s *Buffers) All() iter.Seq[*Buffer] { return slices.Values(s.all) }

// RemoveAll returns the buffers that were left.
func (s *Buffers) RemoveAll() (all []*Buffer) {
	all, s.all = s.all, nil
	return all
}

// HoldsGPUMemory reports whether any buffer lies in a GPU.
func (s *Buffers) HoldsGPUMemory() bool {
	return slices.ContainsFunc(s.all, func(b *Buffer) bool { return b.Memory.GPU })
}

// ReceivesGPUMemory reports whether a peer may write to a GPU.
func (s *Buffers) ReceivesGPUMemory() bool {
	return slices.ContainsFunc(s.all, func(b *Buffer) bool { return b.Memory.GPU && b.Memory.Writable })
}

// UseStandby returns the buffers to pin on r now. Later ones must be pinned as they come.
func (s *Buffers) UseStandby(r *Rail) []*Buffer {
	if !s.UsesStandby(r) {
		s.pinnedOn = append(s.pinnedOn, r)
	}
	return slices.Clone(s.all)
}

// UsesStandby reports whether UseStandby has been called for r.
func (s *Buffers) UsesStandby(r *Rail) bool { return slices.Contains(s.pinnedOn, r) }

// Refuse notes that r could not pin a buffer.
func (s *Buffers) Refuse(r *Rail, cause error) {
	if s.refusals == nil {
		s.refusals = map[*Rail]error{}
	}
	s.refusals[r] = cause
}

// Refusal returns what Refuse was given for r, or nil.
func (s *Buffers) Refusal(r *Rail) error { return s.refusals[r] }

// ForgetStandbys follows the comm's return to its own rails.
func (s *Buffers) ForgetStandbys() { s.pinnedOn, s.refusals = nil, nil }
