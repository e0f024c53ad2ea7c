package bench

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"
)

const timedBatches = 3

// A side runs one of the two ranks.
type side interface {
	ask(context.Context, request) (reply, error)
}

type pair [2]side

// turn is what one contender achieved in one round.
type turn struct {
	name, device string
	latency      []cost // by size
	stream       []cost
	idleCores    float64
	detour       string
}

// cost is what one message took: the wall time at rank 0, and the CPU time of both ranks.
type cost struct{ seconds, cpuSeconds float64 }

func (p pair) takeTurn(ctx context.Context, contender int, plan Plan, watchIdle bool) (turn, error) {
	taken, err := p.connect(ctx, contender)
	if err != nil {
		return turn{}, err
	}
	for _, size := range plan.Sizes {
		latency, err := p.measure(ctx, batch{Size: size}, plan.BatchTime)
		if err != nil {
			return turn{}, fmt.Errorf("latency at %s: %w", sizeName(size), err)
		}
		stream, err := p.measure(ctx, batch{Size: size, Stream: true}, plan.BatchTime)
		if err != nil {
			return turn{}, fmt.Errorf("stream at %s: %w", sizeName(size), err)
		}
		taken.latency, taken.stream = append(taken.latency, latency), append(taken.stream, stream)
	}
	if watchIdle {
		idle, err := p.askBoth(ctx, request{Step: stepIdle, Idle: plan.IdleTime})
		if err != nil {
			return turn{}, fmt.Errorf("while idle: %w", err)
		}
		for _, rank := range idle {
			taken.idleCores = max(taken.idleCores, rank.CPU.Seconds()/rank.Elapsed.Seconds())
		}
	}
	ranks, err := p.askBoth(ctx, request{Step: stepFinish})
	if err != nil {
		return turn{}, fmt.Errorf("while closing: %w", err)
	}
	taken.detour = detourOf(ranks)
	return taken, nil
}

func (p pair) connect(ctx context.Context, contender int) (turn, error) {
	ranks, err := p.askBoth(ctx, request{Step: stepStart, Contender: contender})
	if err != nil {
		return turn{}, err
	}
	if ranks[0].Name != ranks[1].Name {
		return turn{}, fmt.Errorf("this is plugin %q, but the other machine's is %q; name the libraries in the same order on both",
			ranks[0].Name, ranks[1].Name)
	}
	_, err = p.askEach(ctx, request{Step: stepConnect, Handle: ranks[1].Handle}, request{Step: stepConnect, Handle: ranks[0].Handle})
	if err != nil {
		return turn{}, fmt.Errorf("while connecting: %w", err)
	}
	return turn{name: ranks[0].Name, device: ranks[0].Device}, nil
}

// measure grows the batch until it fills the target time, which also warms the path, and returns the median cost.
func (p pair) measure(ctx context.Context, b batch, target time.Duration) (cost, error) {
	// The first batch reuses no buffer, so that every byte of it is checked.
	b.Count = b.slots()
	for {
		each, err := p.runBatch(ctx, b)
		if err != nil {
			return cost{}, err
		}
		previous := b.Count
		b.Count = max(b.slots(), int(min(target.Seconds()/each.seconds, float64(10*previous), maxCount)))
		b.Warm = true
		if b.Count < 4*previous {
			break
		}
	}
	var seconds, cpuSeconds []float64
	for range timedBatches {
		each, err := p.runBatch(ctx, b)
		if err != nil {
			return cost{}, err
		}
		seconds, cpuSeconds = append(seconds, each.seconds), append(cpuSeconds, each.cpuSeconds)
	}
	return cost{median(seconds), median(cpuSeconds)}, nil
}

func (p pair) runBatch(ctx context.Context, b batch) (cost, error) {
	b.Seed = rand.Uint64()
	ranks, err := p.askBoth(ctx, request{Step: stepBatch, Batch: b})
	count := float64(b.Count)
	return cost{ranks[0].Elapsed.Seconds() / count, (ranks[0].CPU + ranks[1].CPU).Seconds() / count}, err
}

func (p pair) askBoth(ctx context.Context, req request) ([2]reply, error) {
	return p.askEach(ctx, req, req)
}

// askEach returns the first failure, without waiting for the other rank, which may never finish.
func (p pair) askEach(ctx context.Context, first, second request) ([2]reply, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var replies [2]reply
	var asking sync.WaitGroup
	for rank, req := range []request{first, second} {
		asking.Go(func() {
			var err error
			if replies[rank], err = p[rank].ask(ctx, req); err != nil {
				cancel(fmt.Errorf("rank %d: %w", rank, err))
			}
		})
	}
	asking.Wait()
	return replies, context.Cause(ctx)
}
