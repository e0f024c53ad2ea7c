// Package gdr judges whether a NIC can reach GPU memory (GPUDirect RDMA).
//
// Inspect sets up the probes of the host's files; each runs whatever the others found.
// Host.Judge adds what one NIC says and, where that leaves doubt, a trial
// registration. Files are hints; only the trial is proof.
package gdr

import (
	"fmt"
	"slices"
	"strings"
)

// Answer is yes, no or unknown.
type Answer int

// The answers, ordered so that the least of several is their "and", and the greatest their "or".
const (
	No Answer = iota - 1
	Unknown
	Yes
)

func (a Answer) String() string { return [...]string{"no", "unknown", "yes"}[a-No] }

// Method is a way to register GPU memory.
type Method string

// The methods.
const (
	PeerMemory Method = "peer memory"
	DMABuf     Method = "dma-buf"
)

// Finding is the answer for one method, and what it rests on.
type Finding struct {
	Answer   Answer
	Evidence []string
	Cures    []string // what would make it a yes
}

func found(answer Answer, evidence string, cures ...string) Finding {
	return Finding{Answer: answer, Evidence: []string{evidence}, Cures: cures}
}

// and is the finding for a method that needs both.
func (f Finding) and(other Finding) Finding {
	return Finding{
		Answer:   min(f.Answer, other.Answer),
		Evidence: slices.Concat(f.Evidence, other.Evidence),
		Cures:    slices.Concat(f.Cures, other.Cures),
	}
}

// overruled changes the answer and keeps the evidence.
func (f Finding) overruled(answer Answer, evidence string, cures ...string) Finding {
	return Finding{Answer: answer, Evidence: append([]string{evidence}, f.Evidence...), Cures: cures}
}

func (f Finding) String() string {
	return fmt.Sprintf("%s (%s)", f.Answer, strings.Join(f.Evidence, "; "))
}

// Verdict is the outcome for one NIC.
type Verdict struct {
	NIC        string
	PeerMemory Finding
	DMABuf     Finding
	// Notes say what else must hold before NCCL makes use of a yes.
	Notes []string
	// Warn says that the host has GPUs which this NIC will not reach, and that the user did not ask for that.
	Warn bool
}

// Answer is yes if either method works.
func (v Verdict) Answer() Answer { return max(v.PeerMemory.Answer, v.DMABuf.Answer) }

// Offers reports whether NCCL should be told of a method. Unknown is not
// enough: RCCL takes the word on trust, and the job would fail at registration.
func (v Verdict) Offers(method Method) bool {
	if method == DMABuf {
		return v.DMABuf.Answer == Yes
	}
	return v.PeerMemory.Answer == Yes
}

// Cure says what to do, or nothing if one method works already.
func (v Verdict) Cure() string {
	if v.Answer() == Yes {
		return ""
	}
	var ways []string
	for _, f := range []Finding{v.PeerMemory, v.DMABuf} {
		ways = append(ways, strings.Join(f.Cures, " and "))
	}
	return strings.Join(slices.DeleteFunc(slices.Compact(ways), func(way string) bool { return way == "" }), ", or ")
}

// String is one line for the log.
func (v Verdict) String() string {
	sentences := []string{
		fmt.Sprintf("GPUDirect on %s: %s", v.NIC, v.Answer()),
		"Peer memory: " + v.PeerMemory.String(),
		"dma-buf: " + v.DMABuf.String(),
	}
	if cure := v.Cure(); cure != "" {
		sentences = append(sentences, "To get it, "+cure)
	}
	return strings.Join(append(sentences, v.Notes...), ". ")
}
