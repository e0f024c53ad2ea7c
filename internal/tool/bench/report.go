package bench

import (
	"cmp"
	"runtime"
	"slices"

	"weft/internal/config"
)

// Report holds every figure of a run.
type Report struct {
	Version  string   `json:"weft_version"`
	Peer     string   `json:"peer"` // the address of rank 1
	Cores    int      `json:"cores"`
	Rounds   int      `json:"rounds"`
	InFlight int      `json:"in_flight"`
	Baseline Result   `json:"baseline"`
	Plugins  []Result `json:"plugins"`
}

// Result is what one contender achieved.
type Result struct {
	Name           string       `json:"name"`
	Library        string       `json:"library,omitzero"`
	Backend        string       `json:"backend,omitzero"` // if one was asked for
	Device         string       `json:"device,omitzero"`
	IdleCPUPercent float64      `json:"idle_cpu_percent"` // of one core, in the busier rank
	Sizes          []SizeResult `json:"sizes"`
	// Detour says that other NICs than the device's carried the bytes, in some round at least.
	Detour string `json:"detour,omitzero"`
}

// SizeResult is what one contender achieved at one size. Ratios divide its median by the baseline's.
type SizeResult struct {
	Bytes          int     `json:"bytes"`
	Latency        Figure  `json:"latency_us"`
	LatencyRatio   float64 `json:"latency_ratio"`
	Bandwidth      Figure  `json:"bandwidth_gb_per_s"`
	BandwidthRatio float64 `json:"bandwidth_ratio"`
	CPU            Figure  `json:"cpu_s_per_gb"` // of both ranks, while streaming
}

// Figure sums up one measure over the rounds.
type Figure struct {
	Median float64   `json:"median"`
	Min    float64   `json:"min"`
	Max    float64   `json:"max"`
	Rounds []float64 `json:"rounds"`
}

func newReport(contenders []contender, plan Plan, between route, turns [][]turn) Report {
	results := make([]Result, len(contenders))
	for at, c := range contenders {
		results[at] = newResult(c, plan.Sizes, turns[at])
		for i := range plan.Sizes {
			ours, theirs := &results[at].Sizes[i], results[baseline].Sizes[i]
			ours.LatencyRatio = ours.Latency.Median / theirs.Latency.Median
			ours.BandwidthRatio = ours.Bandwidth.Median / theirs.Bandwidth.Median
		}
	}
	return Report{
		Version: config.Release, Peer: between.Peer.String(), Cores: runtime.NumCPU(),
		Rounds: plan.Rounds, InFlight: inFlight,
		Baseline: results[baseline], Plugins: results[baseline+1:],
	}
}

func newResult(c contender, sizes []int, turns []turn) Result {
	last := turns[len(turns)-1]
	result := Result{Name: last.name, Library: c.library, Backend: c.backend, Device: last.device, IdleCPUPercent: 100 * last.idleCores}
	for _, t := range turns {
		result.Detour = cmp.Or(result.Detour, t.detour)
	}
	for i, size := range sizes {
		gigabytes := float64(size) / 1e9
		result.Sizes = append(result.Sizes, SizeResult{
			Bytes:     size,
			Latency:   newFigure(turns, func(t turn) float64 { return t.latency[i].seconds / 2 * 1e6 }),
			Bandwidth: newFigure(turns, func(t turn) float64 { return gigabytes / t.stream[i].seconds }),
			CPU:       newFigure(turns, func(t turn) float64 { return t.stream[i].cpuSeconds / gigabytes }),
		})
	}
	return result
}

func newFigure(turns []turn, measure func(turn) float64) Figure {
	var rounds []float64
	for _, t := range turns {
		rounds = append(rounds, measure(t))
	}
	return Figure{Median: median(rounds), Min: slices.Min(rounds), Max: slices.Max(rounds), Rounds: rounds}
}
