// Package gdr finds out whether a NIC can reach GPU memory (GPUDirect RDMA).
//
// Inspect sets up the probes of the host's files; each runs whatever the others found.
// Host.CheckNIC adds what one NIC reports and, where that leaves doubt, a test
// registration. Files are hints; only the registration is proof.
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

// Support is the answer for one method, and what it rests on.
type Support struct {
	Answer   Answer
	Evidence []string
	Cures    []string // what would make it a yes
}

func newSupport(answer Answer, evidence string, cures ...string) Support {
	return Support{Answer: answer, Evidence: []string{evidence}, Cures: cures}
}

// and is the support for a method that needs both.
func (s Support) and(other Support) Support {
	return Support{
		Answer:   min(s.Answer, other.Answer),
		Evidence: slices.Concat(s.Evidence, other.Evidence),
		Cures:    slices.Concat(s.Cures, other.Cures),
	}
}

// overridden changes the answer and keeps the evidence.
func (s Support) overridden(answer Answer, evidence string, cures ...string) Support {
	return Support{Answer: answer, Evidence: append([]string{evidence}, s.Evidence...), Cures: cures}
}

func (s Support) String() string {
	return fmt.Sprintf("%s (%s)", s.Answer, strings.Join(s.Evidence, "; "))
}

// Result is the outcome for one NIC.
type Result struct {
	NIC        string
	PeerMemory Support
	DMABuf     Support
	// Notes say what else must hold before NCCL makes use of a yes.
	Notes []string
	// Warn says that the host has GPUs which this NIC will not reach, and that the user did not ask for that.
	Warn bool
}

// Answer is yes if either method works.
func (r Result) Answer() Answer { return max(r.PeerMemory.Answer, r.DMABuf.Answer) }

// Offers reports whether NCCL should be told of a method. Unknown is not
// enough: RCCL takes the word on trust, and the job would fail at registration.
func (r Result) Offers(method Method) bool {
	if method == DMABuf {
		return r.DMABuf.Answer == Yes
	}
	return r.PeerMemory.Answer == Yes
}

// Cure says what to do, or nothing if one method works already.
func (r Result) Cure() string {
	if r.Answer() == Yes {
		return ""
	}
	var ways []string
	for _, s := range []Support{r.PeerMemory, r.DMABuf} {
		ways = append(ways, strings.Join(s.Cures, " and "))
	}
	return strings.Join(slices.DeleteFunc(slices.Compact(ways), func(way string) bool { return way == "" }), ", or ")
}

// String is one line for the log.
func (r Result) String() string {
	sentences := []string{
		fmt.Sprintf("GPUDirect on %s: %s", r.NIC, r.Answer()),
		"Peer memory: " + r.PeerMemory.String(),
		"dma-buf: " + r.DMABuf.String(),
	}
	if cure := r.Cure(); cure != "" {
		sentences = append(sentences, "To get it, "+cure)
	}
	return strings.Join(append(sentences, r.Notes...), ". ")
}
