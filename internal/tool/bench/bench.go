// Package bench times network plugins through their ABI, beside a plain TCP socket.
//
// A leader takes the contenders in turn, round by round. For each turn it has two sides, on one machine or two,
// start a fresh rank process each, asks for batches of messages from them, and ends them. So nothing runs but the
// contender being measured, whatever its threads do when idle.
//
//	leader -> machine -> rank 0 <== plugin or socket ==> rank 1 <- machine [<- Serve <- peer] <- leader
package bench

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"time"
)

// Options says what this machine runs.
type Options struct {
	Libraries []string      // the plugins, by path or by name on the loader's search path
	Device    string        // an index or a name; empty for the first
	Pause     time.Duration // the sleep after a poll that finds nothing; zero spins
	Log       io.Writer     // for progress, and whatever the plugins print
	Environ   []string      // of the ranks; nil for that of this process
}

// Plan says what is measured.
type Plan struct {
	Sizes     []int
	Rounds    int
	BatchTime time.Duration // how long one timed batch should take
	IdleTime  time.Duration // how long idle ranks are watched
}

// FullPlan takes about ten seconds for each contender.
func FullPlan() Plan {
	sizes := []int{8, 1 << 10, 4 << 10, 16 << 10, 64 << 10, 128 << 10, 512 << 10, 4 << 20}
	return Plan{Sizes: sizes, Rounds: 5, BatchTime: 30 * time.Millisecond, IdleTime: time.Second}
}

// QuickPlan takes about two seconds for each contender.
func QuickPlan() Plan {
	sizes := []int{8, 4 << 10, 64 << 10, 512 << 10}
	return Plan{Sizes: sizes, Rounds: 3, BatchTime: 10 * time.Millisecond, IdleTime: 300 * time.Millisecond}
}

// baseline is the socket's place among the contenders. The libraries follow it.
const baseline = 0

func (o Options) contenders() []string { return append([]string{baseline: ""}, o.Libraries...) }

// Run measures between two ranks on this machine.
func Run(ctx context.Context, options Options, plan Plan) (Report, error) {
	loopback := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	here := route{Local: loopback, Peer: loopback}
	first, second := newMachine(options, 0, here), newMachine(options, 1, here)
	defer first.stop()
	defer second.stop()
	return lead(ctx, pair{first, second}, options, plan, here)
}

func lead(ctx context.Context, sides pair, options Options, plan Plan, between route) (Report, error) {
	libraries := options.contenders()
	turns := make([][]turn, len(libraries))
	for round := range plan.Rounds {
		fmt.Fprintf(options.Log, "round %d of %d\n", round+1, plan.Rounds)
		for i := range libraries {
			// Rotating keeps any one contender from always going first.
			contender := (i + round) % len(libraries)
			taken, err := sides.takeTurn(ctx, contender, plan, round == plan.Rounds-1)
			if err != nil {
				return Report{}, fmt.Errorf("%s: %w", describe(libraries[contender]), err)
			}
			turns[contender] = append(turns[contender], taken)
		}
	}
	return newReport(libraries, plan, between, turns), nil
}

func describe(library string) string {
	if library == "" {
		return "plain socket"
	}
	return library
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
