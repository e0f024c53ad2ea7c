package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"weft/internal/tool/child"
)

const (
	maxRails = 64

	trialSmall, trialLarge = 8, 512 << 10
	trialBatchTime         = 10 * time.Millisecond
)

// Rail is one NIC of a machine, and how a rank is made to use it alone.
type Rail struct {
	Name    string   `json:"name"` // of the plugin's device
	Address string   `json:"address"`
	MTU     int      `json:"mtu"` // 0 if unknown
	Environ []string `json:"-"`
}

// Inventory is what a machine brings to a trial of pairs.
type Inventory struct {
	Host  string `json:"host"`
	Rails []Rail `json:"rails"`
}

// Trial is this machine's part in trying each of its rails with each of another's.
type Trial struct {
	Options // with one library
	Inventory
	// StepLimit is when a rank counts as hung. The plugin should give up sooner, as it can say why.
	StepLimit time.Duration
}

// Pairs is the outcome of a Trial.
type Pairs struct {
	Here    Inventory      `json:"here"`
	There   Inventory      `json:"there"`
	Results [][]PairResult `json:"results"` // by the rail here, then the rail there
}

// PairResult is what two rails achieved. A latency with an error means that only large messages failed.
type PairResult struct {
	Reachable bool    `json:"reachable"`
	Untried   bool    `json:"untried,omitzero"` // a rank did not start, which says nothing of the network
	Latency   float64 `json:"latency_us,omitzero"`
	Bandwidth float64 `json:"bandwidth_gb_per_s,omitzero"`
	Error     string  `json:"error,omitzero"`
	// Detour says that other NICs than these carried the bytes, so the figures are not theirs.
	Detour string `json:"detour,omitzero"`
}

// Connect tries every pair with the machine that calls Serve at address.
func (t Trial) Connect(ctx context.Context, address string) (Pairs, error) {
	conn, err := dial(ctx, address)
	if err != nil {
		return Pairs{}, fmt.Errorf("%w; is 'weft doctor --listen' running there?", err)
	}
	defer conn.Close()
	l := newLink(conn)
	var theirs greeting
	if err = child.Send(l, t.greeting()); err == nil {
		theirs, err = receiveGreeting(ctx, l)
	}
	if err != nil {
		return Pairs{}, fmt.Errorf("%s is not a waiting 'weft doctor --listen': it %w", address, err)
	}
	pairs := Pairs{Here: t.Inventory}
	if pairs.There, err = t.swapInventories(ctx, l, theirs); err != nil {
		return Pairs{}, err
	}
	fmt.Fprintf(t.Log, "trying %d x %d pairs of rails with %s\n", len(t.Rails), len(pairs.There.Rails), pairs.There.Host)
	pairs.Results = make([][]PairResult, len(t.Rails))
	for ours := range t.Rails {
		for rail := range pairs.There.Rails {
			here, there := t.machine(0, ours, l), &railPeer{link: l, rail: rail, limit: t.StepLimit + hangTimeout + relayMargin}
			result := pair{here, there}.try(ctx)
			if here.stop(); there.lost != nil {
				return Pairs{}, fmt.Errorf("the trial did not finish: %s %w", address, there.lost)
			}
			pairs.Results[ours] = append(pairs.Results[ours], result)
		}
	}
	return pairs, child.Send(l, request{Step: stepLeave})
}

func (t Trial) greeting() greeting {
	hello := t.Options.greeting()
	hello.Pairs = true
	return hello
}

func (t Trial) swapInventories(ctx context.Context, l child.Link, hello greeting) (theirs Inventory, err error) {
	if err := t.greeting().mismatch(hello, l); err != nil {
		return Inventory{}, err
	}
	if err = child.Send(l, t.Inventory); err == nil {
		theirs, err = child.Receive[Inventory](ctx, l, greetingLimit)
	}
	if err != nil {
		return Inventory{}, fmt.Errorf("%v %w", l.RemoteAddr(), err)
	}
	if count := len(theirs.Rails); count == 0 || count > maxRails {
		return Inventory{}, fmt.Errorf("%v has %d rails, and a trial takes 1 to %d", l.RemoteAddr(), count, maxRails)
	}
	theirs.Host = fmt.Sprintf("%.64s", printable(theirs.Host))
	return theirs, nil
}

func (t Trial) machine(rank, rail int, l child.Link) *machine {
	options := t.Options
	options.Device, options.Environ = t.Rails[rail].Name, slices.Concat(options.Environ, t.Rails[rail].Environ)
	m := newMachine(options, rank, routeOf(l))
	m.trialLimit = t.StepLimit
	return m
}

func (p pair) try(ctx context.Context) (result PairResult) {
	failed := func(err error) PairResult {
		for errors.Unwrap(err) != nil && !errors.Is(err, child.ErrClosed) { // which rank noticed is of no account
			err = errors.Unwrap(err)
		}
		result.Error = err.Error()
		return result
	}
	ranks, err := p.askBoth(ctx, request{Step: stepStart, Contender: baseline + 1})
	if result.Untried = err != nil; result.Untried {
		return failed(err)
	}
	_, err = p.askEach(ctx, request{Step: stepConnect, Handle: ranks[1].Handle}, request{Step: stepConnect, Handle: ranks[0].Handle})
	if err != nil {
		return failed(err)
	}
	small, err := p.measure(ctx, batch{Size: trialSmall}, trialBatchTime)
	if err != nil {
		return failed(err)
	}
	result.Latency = small.seconds / 2 * 1e6
	large, err := p.measure(ctx, batch{Size: trialLarge, Stream: true}, trialBatchTime)
	if err != nil {
		return failed(err)
	}
	result.Reachable, result.Bandwidth = true, trialLarge/large.seconds/1e9
	if ranks, err = p.askBoth(ctx, request{Step: stepFinish}); err != nil {
		return failed(err)
	}
	result.Detour = detourOf(ranks)
	return result
}

// railPeer is the side whose rank runs on one rail of the other machine. The link outlives a failed pair.
type railPeer struct {
	link  child.Link
	rail  int
	limit time.Duration
	lost  error // why the link is of no further use
}

func (p *railPeer) ask(ctx context.Context, req request) (outcome reply, err error) {
	req.Rail = p.rail
	if p.lost = child.Send(p.link, req); p.lost == nil {
		outcome, p.lost = child.Receive[reply](context.WithoutCancel(ctx), p.link, p.limit)
	}
	switch {
	case p.lost == nil && outcome.Error != "":
		return reply{}, errors.New(printable(outcome.Error))
	case p.lost == nil && !outcome.answers(req):
		p.lost = child.ErrGarbled
	}
	return outcome, p.lost
}
