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
	Backends  []string      // values of NCCL_WEFT_BACKEND, with each of which every library runs; none leaves it alone
	Device    string        // an index or a name; empty for the first
	Pause     time.Duration // the sleep after a poll that finds nothing; zero spins
	Log       io.Writer     // for progress, and whatever the plugins print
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

// contender is a library, and perhaps the back end that it is told to use. The zero value is the socket.
type contender struct{ library, backend string }

func (c contender) String() string {
	switch {
	case c.library == "":
		return "plain socket"
	case c.backend == "":
		return c.library
	}
	return c.library + ", back end " + c.backend
}

func (o Options) contenders() []contender {
	backends := o.Backends
	if len(backends) == 0 {
		backends = []string{""}
	}
	all := []contender{baseline: {}}
	for _, library := range o.Libraries {
		for _, backend := range backends {
			all = append(all, contender{library, backend})
		}
	}
	return all
}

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
	contenders := options.contenders()
	turns := make([][]turn, len(contenders))
	for round := range plan.Rounds {
		fmt.Fprintf(options.Log, "round %d of %d\n", round+1, plan.Rounds)
		for i := range contenders {
			// Rotating keeps any one contender from always going first.
			next := (i + round) % len(contenders)
			taken, err := sides.takeTurn(ctx, next, plan, round == plan.Rounds-1)
			if err != nil {
				return Report{}, fmt.Errorf("%v: %w", contenders[next], err)
			}
			turns[next] = append(turns[next], taken)
		}
	}
	return newReport(contenders, plan, between, turns), nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
