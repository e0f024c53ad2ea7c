// Package conformance checks a network plugin against the rules that NCCL relies on, one named case per rule.
//
// Run starts each case's ranks as children in RankRole. A rank loads the plugin, runs the case, and reports the outcome.
// The plugin is never loaded into the process that runs the suite, so no crash or hang can take the suite with it.
package conformance

import (
	"regexp"
	"slices"
	"time"

	"weft/internal/tool/nccl"
)

// Case is one rule and the program that tests it.
type Case struct {
	Name string `json:"name"`
	Rule string `json:"rule"`

	ranks int
	run   func(*rank) // run by every rank
}

// solo is a case of one process.
func solo(name, rule string, run func(*rank)) Case { return Case{name, rule, 1, run} }

// pair is a case of two processes. Unless it says otherwise, rank 0 sends and rank 1 receives.
func pair(name, rule string, run func(*rank)) Case { return Case{name, rule, 2, run} }

// Cases lists the whole suite, simplest rules first.
func Cases() []Case {
	return slices.Concat(loadingCases, connectingCases, transferCases, oversizeCases, tagCases, progressCases,
		memoryCases, threadCases, closingCases, abortCases)
}

// Matching lists the cases whose names match the pattern.
func Matching(pattern *regexp.Regexp) []Case {
	return slices.DeleteFunc(Cases(), func(c Case) bool { return !pattern.MatchString(c.Name) })
}

// Options says what to test and how. Only Library is required.
type Options struct {
	Library string   // a path, or a name for the loader's search path
	ABI     nccl.ABI // the table to use; by default the newest
	Devices []int    // the device of each rank; the last serves the remaining ranks
	Shrink  int      // divides bulk sizes and repeat counts, for slow machines
	Stretch float64  // multiplies deadlines
	Env     []string // NAME=value settings that ranks get on top of this process's environment
	// Wrappers, by rank, are commands that run the rank, such as one that enters a network namespace.
	Wrappers map[int][]string
}

const caseDeadline = 30 * time.Second

func (o Options) device(rank int) int {
	if len(o.Devices) == 0 {
		return 0
	}
	return o.Devices[min(rank, len(o.Devices)-1)]
}

func (o Options) stretched(limit time.Duration) time.Duration {
	if o.Stretch <= 0 {
		return limit
	}
	return time.Duration(float64(limit) * o.Stretch)
}

// Result is the outcome of one case.
type Result struct {
	Case
	Passed  bool    `json:"passed"`
	Seconds float64 `json:"seconds"`
	Failure string  `json:"failure,omitempty"`
	Log     string  `json:"log,omitempty"` // of a failed case: what its ranks and the plugin printed

	// Unusable is set if the plugin did not get as far as offering the device, so that every case would fail alike.
	Unusable bool `json:"unusable,omitempty"`
}
