package monitor

import "weft/internal/wire"

// Cause is why waits end where they do.
type Cause string

// The causes.
const (
	CauseDied     Cause = "died"
	CauseStopped  Cause = "stopped"
	CauseSilent   Cause = "not answering"
	CauseMismatch Cause = "mismatch" // ranks made different calls
	CauseNetwork  Cause = "network"
	CauseIdle     Cause = "idle" // a rank has not made the call
	CauseGPU      Cause = "gpu"  // a rank has made the call, and its GPU has not begun it
	CauseOrder    Cause = "order"
	CauseCycle    Cause = "cycle"
	CauseMissing  Cause = "missing"
	// CauseUnfinished is a call that all ranks have made, with nothing to show why it does not end.
	CauseUnfinished Cause = "unfinished"
)

// Verdict is one place where waits end: some processes, a cycle of them, or the network.
type Verdict struct {
	Cause Cause `json:"cause"`
	// Process is the one waited for, or the first of several. It is zero if none is known.
	Process wire.Process `json:"process"`
	// Waiting counts the others that wait for it, directly or not.
	Waiting int     `json:"waiting"`
	Seconds float64 `json:"seconds"`
	// Chain is a line of processes, each of which waits for the next.
	Chain   []wire.Process `json:"chain"`
	Summary string         `json:"summary"`
	// Call names the call that waits, with its communicator, where the profiler has shown it.
	Call string `json:"call,omitempty"`
	// Job is filled in by weft top, which may show several.
	Job string `json:"job,omitempty"`
}
